// An adapter's aliases: where each sends its traffic, canaries, and rollback.

import { call, IF_ABSENT, ifMatch, list } from "../../lib/admin.js";
import { fill, h } from "../../lib/dom.js";
import { percent } from "../../lib/format.js";
import { path } from "../../lib/http.js";
import { button, iconButton } from "../../ui/buttons.js";
import { ask, openDialog } from "../../ui/dialog.js";
import { field, input, nameInput, select } from "../../ui/fields.js";
import { card, notice, table, time } from "../../ui/layout.js";
import { toast } from "../../ui/toast.js";

/** @typedef {import("./adapter.js").Adapter} Adapter */

/**
 * @param {View} view
 * @param {Adapter} adapter
 */
export function aliasesCard(view, adapter) {
  const { newest, aliases, isEditable } = adapter;
  const create = () => askToMove(view, adapter, null);
  const none = h(
    "p",
    "muted",
    "None yet. Clients that call an alias, such as ",
    h("code", {}, `${newest.name}@prod`),
    ", stay on the version that you choose, while a new one gets a share of their traffic.",
  );
  const rows = table(aliases, {
    Alias: ({ name }) => h("code", "name", `${newest.name}@${name}`),
    Traffic: traffic,
    Moved: ({ moved_at }) => time(moved_at),
    Actions: (alias) => isEditable && actions(view, adapter, alias),
  });
  const add = isEditable && button("New alias", create, { kind: "small", icon: "plus" });
  return card("Aliases", aliases.length ? rows : none, add);
}

/** @param {Alias["split"]} split */
function shares(split) {
  const total = split.reduce((sum, { weight }) => sum + weight, 0);
  return split.map(({ version, weight }) => `v${version} ${percent(weight / total)}`).join(" · ");
}

/** @param {Alias} alias */
function traffic({ split }) {
  const parts = split.map(({ weight }, index) => {
    const part = h("span", `series-${index % 2}`);
    part.style.flexGrow = `${weight}`;
    return part;
  });
  return h("div", "traffic", shares(split), h("div", "split", parts));
}

/**
 * @param {Adapter} adapter
 * @param {string} alias
 */
const routeOf = (adapter, alias) => adapter.route + path`/aliases/${alias}`;

/** @param {Alias} alias The canary is the version with the least traffic, or else the newest. */
const byTraffic = ({ split }) =>
  split.toSorted((a, b) => b.weight - a.weight || a.version - b.version);

/**
 * @param {View} view
 * @param {Adapter} adapter
 * @param {Alias} alias
 */
function actions(view, adapter, alias) {
  const { name } = alias;
  const route = routeOf(adapter, name);
  const headers = ifMatch(alias.revision);
  const newest = Math.max(...alias.split.map(({ version }) => version));

  /** @param {Promise<Alias>} moving */
  async function report(moving) {
    toast(`@${name} now serves ${shares((await moving).split)}.`);
    await view.refresh();
  }
  const promote = () => report(call("PUT", route, { body: { version: newest }, headers }));
  const rollBack = () => report(call("POST", `${route}/rollback`, { headers }));
  async function showHistory() {
    /** @type {Alias[]} */
    const moves = await list(`${route}/history`);
    const columns = { Moved: (/** @type {Alias} */ it) => time(it.moved_at), Traffic: traffic };
    openDialog(`History of @${name}`).show(table(moves.toReversed(), columns));
  }
  const remove = () =>
    ask({
      title: `Delete @${name}?`,
      body: h("p", {}, `Requests for “${adapter.newest.name}@${name}” will fail.`),
      verb: "Delete",
      isDangerous: true,
      action: () => call("DELETE", route, { headers }),
      after: view.refresh,
    });

  /**
   * @param {string} text
   * @param {() => unknown} action
   */
  const small = (text, action) =>
    button(text, action, { kind: "small", label: `${text} @${name}` });
  return [
    alias.split.length > 1 && small(`Promote v${newest}`, promote),
    small("Move", () => askToMove(view, adapter, alias)),
    small("Roll back", rollBack),
    small("History", showHistory),
    iconButton("trash", `Delete @${name}`, remove),
  ];
}

/**
 * @param {View} view
 * @param {Adapter} adapter
 * @param {Alias | null} alias Null makes a new one.
 */
function askToMove(view, adapter, alias) {
  const [most, next] = alias ? byTraffic(alias) : [];
  /** @type {import("../../ui/fields.js").Choice[]} */
  const versions = adapter.versions.map(({ version }) => [`${version}`, `v${version}`]);
  const name = nameInput({ value: alias?.name ?? (adapter.aliases.length ? "" : "prod") });
  const main = select(versions, { value: `${most?.version ?? adapter.newest.version}` });
  const canary = select([["", "None"], ...versions], { value: `${next?.version ?? ""}` });
  const present = most && next ? (100 * next.weight) / (most.weight + next.weight) : 10;
  const share = input({ type: "range", min: "1", max: "99", value: `${Math.round(present)}` });
  const effect = h("span");
  const isInexact = alias && (alias.split.length > 2 || share.valueAsNumber !== present);
  const limit = "This form holds two versions, in whole percent, so moving replaces that split.";

  const split = () => {
    const weight = canary.value && canary.value !== main.value ? share.valueAsNumber : 0;
    const portions = [
      { version: Number(main.value), weight: 100 - weight },
      { version: Number(canary.value), weight },
    ];
    return portions.filter((portion) => portion.weight > 0);
  };
  const describe = () => {
    share.disabled = split().length === 1;
    fill(effect, shares(split()));
  };
  main.oninput = canary.oninput = share.oninput = describe;
  describe();

  ask({
    title: alias ? `Move @${alias.name}` : "New alias",
    body: [
      !alias && field("Name", name),
      isInexact && notice("warn", `It now serves ${shares(alias.split)}. ${limit}`),
      h("div", "fields", field("Version", main), field("Canary", canary)),
      field("Canary’s share of requests", share, effect),
    ],
    verb: alias ? "Move" : "Create",
    async action() {
      if (!alias && adapter.aliases.some((it) => it.name === name.value)) {
        throw new Error(`@${name.value} exists already. Move it, or choose another name.`);
      }
      const headers = alias ? ifMatch(alias.revision) : IF_ABSENT;
      await call("PUT", routeOf(adapter, name.value), { body: { split: split() }, headers });
    },
    after: view.refresh,
  });
}
