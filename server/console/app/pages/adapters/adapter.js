// One adapter: how to call it, where its turns end, its aliases and its versions.

import { call, ifMatch, list } from "../../lib/admin.js";
import { endpointOf } from "../../lib/chat.js";
import { h } from "../../lib/dom.js";
import { path } from "../../lib/http.js";
import { canChange } from "../../lib/session.js";
import { button, iconButton, linkButton } from "../../ui/buttons.js";
import { sampleRequest, snippets } from "../../ui/code.js";
import { ask, openDialog } from "../../ui/dialog.js";
import { badge, card, header, warnings } from "../../ui/layout.js";
import { toast } from "../../ui/toast.js";
import { stopsTable } from "../../ui/turns.js";
import { playgroundLink } from "../playground/address.js";
import { aliasesCard } from "./aliases.js";
import { dropZone } from "./drop-zone.js";
import { showFindings } from "./findings.js";
import { versionsCard } from "./versions.js";

/**
 * @typedef {object} Adapter
 * @property {string} route
 * @property {DescribedVersion} newest
 * @property {Version[]} versions Newest first.
 * @property {Alias[]} aliases
 * @property {boolean} isEditable
 */

/** @param {View} view */
export async function adapterPage(view) {
  const { name } = view;
  const route = path`~/adapters/${name}`;
  const [newest, versions, aliases] = await Promise.all([
    call("GET", route),
    list(`${route}/versions`),
    list(`${route}/aliases`),
  ]);
  const isEditable = canChange("adapters", name);
  /** @type {Adapter} */
  const adapter = { route, newest, versions: versions.toReversed(), aliases, isEditable };
  const { version, rank, base_model, stops } = adapter.newest;

  function check() {
    const dialog = openDialog(`Check ${name}`, { isWide: true });
    dialog.signal.addEventListener("abort", view.refresh);
    showFindings(dialog, newest);
  }
  const edit = linkButton("Edit profile", path`#/adapters/${name}/profile`, { kind: "small" });
  return [
    header(name, {
      trail: [["Adapters", "#/adapters"]],
      about: [badge("accent", `v${version}`), ` Rank ${rank}, on ${base_model}`],
      actions: [
        isEditable && iconButton("trash", `Delete ${name}`, () => askToDelete(adapter)),
        isEditable && button("Check", check, { icon: "check" }),
        linkButton("Try it", playgroundLink([base_model, name]), {
          kind: "primary",
          icon: "playground",
        }),
      ],
    }),
    warnings(adapter.newest.warnings),
    h(
      "div",
      "pair",
      card("Call it", snippets(endpointOf(null), sampleRequest(name))),
      card("Where its turns end", stopsTable(stops), isEditable && edit),
    ),
    aliasesCard(view, adapter),
    versionsCard(view, adapter),
    isEditable && dropZone(view, { adapters: [newest], name }),
  ];
}

/** @param {Adapter} adapter */
const askToDelete = ({ route, newest }) =>
  ask({
    title: `Delete ${newest.name}?`,
    body: h("p", {}, "Every version goes, with its weights. This cannot be undone."),
    verb: "Delete",
    isDangerous: true,
    action: () => call("DELETE", route, { headers: ifMatch(newest.version) }),
    after() {
      location.hash = "#/adapters";
      toast(`Deleted ${newest.name}.`);
    },
  });
