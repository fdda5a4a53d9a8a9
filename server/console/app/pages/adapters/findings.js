// Runs a version's check, and shows what it found.

import { call } from "../../lib/admin.js";
import { h } from "../../lib/dom.js";
import { explain } from "../../lib/format.js";
import { path } from "../../lib/http.js";
import { addAdapterStop } from "../../lib/stops.js";
import { button, linkButton } from "../../ui/buttons.js";
import { notice, warnings } from "../../ui/layout.js";
import { endingBadge, markedReply, stopText } from "../../ui/turns.js";
import { playgroundLink } from "../playground/address.js";

/**
 * @param {import("../../ui/dialog.js").Dialog} dialog
 * @param {DescribedVersion} version
 */
export async function showFindings(dialog, version) {
  const { name, base_model } = version;
  const served = h("p", {}, h("strong", {}, `${name} v${version.version}`), " is being served.");
  function showAdapter() {
    location.hash = path`#/adapters/${name}`;
    dialog.close();
  }
  const actions = h(
    "div",
    "actions",
    button("Show how to call it", showAdapter),
    linkButton("Try it in the playground", playgroundLink([base_model, name]), { kind: "primary" }),
  );
  const waiting = h("p", { className: "hint", role: "status" }, "Asking it three questions…");
  const progress = h("progress", { ariaLabel: "Checking" });
  dialog.show(served, warnings(version.warnings), progress, waiting, actions);

  /** @param {string} stop */
  const addStop = async (stop) => showFindings(dialog, await addAdapterStop(name, stop));
  try {
    const route = path`~/adapters/${name}/versions/${version.version}/check`;
    /** @type {Findings} */
    const found = await call("POST", route, { signal: dialog.signal });
    dialog.show(
      served,
      h("div", { role: "status" }, verdict(found, addStop)),
      !found.differs_from_base && notice("warn", "It gives the same output as the base model."),
      warnings([...version.warnings, ...found.warnings]),
      h("ul", "samples", found.samples.map(sample)),
      found.changes.length > 0 && h("p", "hint", `It ${found.changes.join("; it ")}.`),
      actions,
    );
  } catch (error) {
    const failure = notice("bad", `The check failed. ${explain(error)}`);
    dialog.show(served, failure, warnings(version.warnings), actions);
  }
}

/**
 * @param {Findings} found
 * @param {(stop: string) => Promise<void>} addStop
 */
function verdict({ ends_its_turns, suggested_stop: stop }, addStop) {
  if (ends_its_turns) return notice("good", h("strong", {}, "It ends its turns."));
  if (stop === null) {
    const advice = " It wrote no marker to stop at. In the playground, select where it should end.";
    return notice("warn", h("strong", {}, "A reply did not end."), advice);
  }
  return notice(
    "warn",
    h(
      "div",
      "row apart",
      h("span", {}, h("strong", {}, "It runs on"), " past the end of its turn."),
      button(["Stop at ", stopText(stop)], () => addStop(stop), { kind: "small" }),
    ),
  );
}

/** @param {Findings["samples"][number]} it */
const sample = (it) =>
  h(
    "li",
    {},
    h("div", "row apart", h("span", "muted", it.question), endingBadge(it)),
    h("p", "text", markedReply(it.reply)),
  );
