// An adapter's versions, and the way back to an earlier one.

import { call, ifMatch } from "../../lib/admin.js";
import { h } from "../../lib/dom.js";
import { button, iconButton, linkButton } from "../../ui/buttons.js";
import { ask } from "../../ui/dialog.js";
import { badge, card, muted, table, time } from "../../ui/layout.js";
import { toast } from "../../ui/toast.js";
import { profileSummary } from "../../ui/turns.js";
import { playgroundLink } from "../playground/address.js";

/**
 * @param {View} view
 * @param {import("./adapter.js").Adapter} adapter
 */
export function versionsCard(view, { route, newest, versions, aliases, isEditable }) {
  const { name } = newest;
  const headers = ifMatch(newest.version);
  // As the server counts it, so that a second rollback goes further back.
  const origin = newest.restores ?? newest.version;
  const previous = versions.find(({ version }) => version < origin);

  /** @param {number} version */
  const restore = (version) =>
    ask({
      title: `Roll back to v${version}?`,
      body: h(
        "p",
        {},
        `A new version with the weights and profile of v${version} will serve “${name}” at once.`,
        " Aliases stay where they are, and no version is lost.",
      ),
      verb: "Roll back",
      action: () => call("POST", `${route}/rollback`, { body: { version }, headers }),
      after() {
        toast(`Rolled ${name} back to v${version}.`);
        view.refresh();
      },
    });

  /** @param {number} version */
  const remove = (version) =>
    ask({
      title: `Delete v${version}?`,
      body: h("p", {}, `Requests for “${name}/${version}” will fail. This cannot be undone.`),
      verb: "Delete",
      isDangerous: true,
      action: () => call("DELETE", `${route}/versions/${version}`, { headers }),
      after: view.refresh,
    });

  /** @param {Version} it */
  const actions = ({ version }) => [
    isEditable &&
      version !== newest.version &&
      version !== origin &&
      button("Restore", () => restore(version), { kind: "small", label: `Restore v${version}` }),
    version !== newest.version &&
      linkButton("Compare", playgroundLink([`${name}/${version}`, name]), {
        kind: "small",
        label: `Compare v${version} with the newest`,
      }),
    isEditable &&
      versions.length > 1 &&
      iconButton("trash", `Delete v${version}`, () => remove(version)),
  ];

  const rows = table(versions, {
    Version: ({ version, restores }) => [
      h("strong", {}, `v${version}`),
      version === newest.version && badge("accent", "newest"),
      aliases
        .filter(({ split }) => split.some((portion) => portion.version === version))
        .map((alias) => badge("plain", `@${alias.name}`)),
      restores && muted(`restores v${restores}`),
    ],
    Files: ({ digest }) => h("code", { className: "muted", title: digest }, digest.slice(7, 15)),
    Profile: ({ profile }) => profileSummary(profile),
    Created: ({ created_at }) => time(created_at),
    Actions: actions,
  });
  const rollBack =
    isEditable &&
    previous &&
    button("Roll back", () => restore(previous.version), { kind: "small", icon: "undo" });
  return card("Versions", rows, rollBack);
}
