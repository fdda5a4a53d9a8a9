// The dialog that names a new version, sends it, and then checks it.

import { call, listBaseModels, upload } from "../../lib/admin.js";
import { fill, h } from "../../lib/dom.js";
import { neededFiles, suggestedName } from "../../lib/folder.js";
import { counted, percent, size } from "../../lib/format.js";
import { path } from "../../lib/http.js";
import { losses } from "../../lib/losses.js";
import { button } from "../../ui/buttons.js";
import { openDialog } from "../../ui/dialog.js";
import { field, form, input, nameInput, select } from "../../ui/fields.js";
import { muted } from "../../ui/layout.js";
import { showFindings } from "./findings.js";

/**
 * @typedef {object} Destination
 * @property {Version[]} adapters The newest version of those that exist.
 * @property {string} [name] Set where the page is one adapter's.
 */

/**
 * @typedef {object} Source
 * @property {Child} fields
 * @property {(route: string, signal: AbortSignal) => Promise<DescribedVersion>} send
 */

/**
 * @param {View} view
 * @param {Destination} destination
 * @param {PickedFile[] | null} files Null imports from a URL.
 */
export async function openUpload(view, destination, files) {
  const source = files ? fromFiles(files) : fromUrl();
  const bases = await listBaseModels();
  const name = nameInput({
    value: destination.name ?? suggestedName(files ?? []),
    readOnly: destination.name !== undefined,
  });
  const base = select(bases);
  const effect = h("span");
  const existing = () => destination.adapters.find((it) => it.name === name.value);
  const describe = () => {
    const known = existing();
    if (known) base.value = known.base_model;
    fill(
      effect,
      known
        ? `This adds a version after v${known.version}, and serves it at once as “${known.name}”.`
        : "Clients send this as the model’s name.",
    );
  };
  name.oninput = describe;
  describe();

  const dialog = openDialog(files ? "Upload an adapter" : "Import an adapter", { isWide: true });
  async function submit() {
    const old = existing();
    const base_model = base.value || old?.base_model;
    const query = base_model ? `?${new URLSearchParams({ base_model })}` : "";
    const route = path`~/adapters/${name.value}/versions` + query;
    const version = await source.send(route, dialog.signal);
    dialog.signal.addEventListener("abort", view.refresh);
    // A folder's loraloom.json replaces the stored profile.
    const lost = losses(old?.profile ?? {}, version.profile).join(", ");
    if (lost)
      version.warnings.unshift(`v${version.version} lacks what v${old?.version} had: ${lost}`);
    showFindings(dialog, version);
  }
  const body = [
    field("Name", name, effect),
    bases.length > 1 && field("Base model", base),
    source.fields,
  ];
  const verb = h("button", "primary", files ? "Upload" : "Import");
  dialog.show(form(body, verb, submit, button("Cancel", dialog.close)));
}

/**
 * @param {PickedFile[]} all
 * @returns {Source}
 */
function fromFiles(all) {
  const files = neededFiles(all);
  if (!files.length) {
    throw new Error("There is no adapter in that. Pick the folder that holds adapter_config.json.");
  }
  const bytes = files.reduce((sum, { file }) => sum + file.size, 0);
  const leftOut = all.length - files.length;
  const rows = files.map((it) => h("li", {}, h("code", {}, it.path), muted(size(it.file.size))));
  const summary = `${counted(files.length, "file")}, ${size(bytes)}`;
  const bar = h("progress", { ariaLabel: "Upload progress", hidden: true });
  const status = h("p", "hint");
  const rest = () => {
    bar.hidden = true;
    fill(status, summary, leftOut > 0 && `. Left out: ${counted(leftOut, "other file")}.`);
  };
  rest();

  /** @param {number} share */
  const advance = (share) => {
    Object.assign(bar, { hidden: false, value: share });
    if (share === 1) bar.removeAttribute("value");
    fill(status, share < 1 ? `${percent(share)} of ${size(bytes)}` : "Reading the weights…");
  };
  return {
    fields: h("div", "stack tight", h("ul", "files", rows), bar, status),
    send(route, signal) {
      const parts = new FormData();
      for (const it of files) parts.append("file", it.file, it.path);
      advance(0);
      return upload(route, parts, advance, signal).finally(rest);
    },
  };
}

/** @returns {Source} */
function fromUrl() {
  const url = input({ required: true, placeholder: "hf://owner/name" });
  const token = input({ type: "password" });
  return {
    fields: [
      field("Source", url, "hf://OWNER/NAME[@REVISION][/FOLDER], or s3://BUCKET/FOLDER"),
      field("Hub token", token, "Only for a private repository. It is not stored."),
    ],
    send(route, signal) {
      const body = { source: url.value.trim(), token: token.value.trim() || undefined };
      return call("POST", route, { body, signal });
    },
  };
}
