import { call, list } from "../lib/admin.js";
import { h } from "../lib/dom.js";
import { path } from "../lib/http.js";
import { identity, isAdmin, tenant } from "../lib/session.js";
import { button } from "../ui/buttons.js";
import { copyButton } from "../ui/code.js";
import { ask, openDialog } from "../ui/dialog.js";
import { field, form, input, select } from "../ui/fields.js";
import { badge, card, empty, header, muted, notice, table, time } from "../ui/layout.js";
import { askForLimits, limitTiles } from "./limits.js";

const DAY_SECONDS = 86400;

/** @param {View} view */
export async function keysPage(view) {
  /** @type {[Key[], {limits: Limits}]} */
  const [keys, { limits }] = await Promise.all([
    list("~/keys"),
    call("GET", isAdmin() ? "~" : "/whoami"),
  ]);
  const create = button("New key", () => askForKey(view), { kind: "primary", icon: "plus" });
  const edit = button("Edit limits", () => askForLimits(view, tenant(), limits), { kind: "small" });
  const none = "Give each application a key of its own, so that you can revoke it alone.";
  return [
    header("Keys", { about: `Who may call and manage tenant “${tenant()}”.`, actions: create }),
    keys.length ? card("All keys", keyTable(view, keys)) : empty("keys", "No keys yet", none),
    card("Limits that they share", limitTiles(limits), isAdmin() && edit),
  ];
}

/**
 * @param {View} view
 * @param {Key[]} keys
 */
function keyTable(view, keys) {
  /** @param {string[] | null} names */
  const scope = (names) =>
    names?.length ? names.map((name) => badge("plain", name)) : muted(names ? "None" : "All");

  /** @param {string} id */
  const revoke = (id) =>
    ask({
      title: "Revoke this key?",
      body: [
        h("p", {}, "Requests with ", h("code", {}, id), " will be refused from now on."),
        id === identity().id && notice("warn", "You are signed in with it."),
      ],
      verb: "Revoke",
      isDangerous: true,
      action: () => call("DELETE", path`~/keys/${id}`),
      after: view.refresh,
    });

  return table(keys, {
    Id: ({ id }) => [h("code", {}, id), id === identity().id && badge("good", "you")],
    Role: ({ role }) => badge(role === "manage" ? "accent" : "plain", role),
    Adapters: ({ adapters }) => scope(adapters),
    Deployments: ({ deployments }) => scope(deployments),
    Created: ({ created_at }) => time(created_at),
    Expires: ({ expires_at: at }) =>
      at && at * 1000 < Date.now() ? badge("bad", "Expired") : at ? time(at) : muted("Never"),
    Actions: ({ id }) =>
      button("Revoke", () => revoke(id), { kind: "small", label: `Revoke ${id}` }),
  });
}

/** @param {View} view */
function askForKey(view) {
  const own = identity();
  const role = select([
    ["infer", "infer: calls models"],
    ["manage", "manage: also makes changes"],
  ]);
  const days = select([
    ["", own.expires_at ? "With your own key" : "Never"],
    ["1", "In a day"],
    ["30", "In 30 days"],
    ["365", "In a year"],
  ]);
  const adapters = input({ placeholder: own.adapters?.join(", ") ?? "All" });
  const deployments = input({ placeholder: own.deployments?.join(", ") ?? "All" });
  /** @param {HTMLInputElement} control */
  const names = (control) => control.value.match(/[^\s,]+/g) ?? undefined;

  const dialog = openDialog("New key", { isWide: true });
  async function create() {
    const expires_at = Math.round(Date.now() / 1000) + Number(days.value) * DAY_SECONDS;
    const body = {
      role: role.value,
      expires_at: days.value ? expires_at : undefined,
      adapters: names(adapters),
      deployments: names(deployments),
    };
    const key = h("pre", "code secret", (await call("POST", "~/keys", { body })).key);
    dialog.signal.addEventListener("abort", view.refresh);
    dialog.show(
      notice("warn", "Copy it now. The server keeps only its hash, and cannot show it again."),
      key,
      h("div", "actions", copyButton(key), button("Done", dialog.close, { kind: "small primary" })),
    );
  }
  const fields = [
    field("Role", role),
    field("Expires", days),
    field("Only these adapters", adapters, "Names, with commas between them"),
    field("Only these deployments", deployments, "/v1 needs the one named after the base model"),
  ];
  dialog.show(
    form(
      h("div", "fields", fields),
      h("button", "primary", "Create"),
      create,
      button("Cancel", dialog.close),
    ),
  );
}
