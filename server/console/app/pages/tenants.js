import { call, list } from "../lib/admin.js";
import { h } from "../lib/dom.js";
import { path } from "../lib/http.js";
import { chooseTenant, identity, tenant } from "../lib/session.js";
import { button, iconButton } from "../ui/buttons.js";
import { ask } from "../ui/dialog.js";
import { field, input, nameInput } from "../ui/fields.js";
import { badge, card, header, table, time } from "../ui/layout.js";
import { toast } from "../ui/toast.js";
import { askForLimits, limitBadges } from "./limits.js";

/** @param {View} view */
export async function tenantsPage(view) {
  /** @type {Tenant[]} */
  const tenants = await list("/tenants");
  const rows = table(tenants, {
    Name: ({ name, suspended }) => [
      h("strong", "name", name),
      suspended && badge("bad", "Suspended"),
    ],
    Limits: ({ limits }) => limitBadges(limits),
    Created: ({ created_at }) => time(created_at),
    Actions: (it) => actions(view, it),
  });
  return [
    header("Tenants", {
      about: "Each has its own adapters, keys and limits, and sees nobody else’s.",
      actions: button("New tenant", () => askToCreate(view), { kind: "primary", icon: "plus" }),
    }),
    card("All tenants", rows),
  ];
}

/**
 * @param {View} view
 * @param {Tenant} it
 */
function actions(view, { name, limits, suspended }) {
  const route = path`/tenants/${name}`;
  function open() {
    chooseTenant(name);
    location.hash = "#/adapters";
  }
  const verb = suspended ? "Resume" : "Suspend";
  const suspend = () =>
    ask({
      title: `${verb} ${name}?`,
      body: h(
        "p",
        {},
        suspended ? "Its keys work again." : "Its keys are refused. Its data stays.",
      ),
      verb,
      isDangerous: !suspended,
      action: () => call("PATCH", route, { body: { suspended: !suspended } }),
      after: view.refresh,
    });
  function purge() {
    const typed = input({ required: true });
    ask({
      title: `Delete ${name}?`,
      body: [
        h("p", {}, "Its keys, adapters, deployments and usage all go. This cannot be undone."),
        field("Type its name to confirm", typed),
      ],
      verb: "Delete",
      isDangerous: true,
      async action() {
        if (typed.value !== name) throw new Error(`That is not “${name}”.`);
        await call("DELETE", route);
        if (tenant() === name) chooseTenant(identity().tenant);
      },
      after: view.refresh,
    });
  }

  /**
   * @param {string} text
   * @param {() => unknown} action
   */
  const small = (text, action) => button(text, action, { kind: "small", label: `${text} ${name}` });
  const isPermanent = name === identity().tenant;
  return [
    !isPermanent && [iconButton("trash", `Delete ${name}`, purge), small(verb, suspend)],
    small("Limits", () => askForLimits(view, name, limits)),
    small("Open", open),
  ];
}

/** @param {View} view */
function askToCreate(view) {
  const name = nameInput();
  ask({
    title: "New tenant",
    body: field("Name", name, "It becomes part of the tenant’s addresses, and cannot be changed."),
    verb: "Create",
    action: () => call("POST", "/tenants", { body: { name: name.value } }),
    after() {
      chooseTenant(name.value);
      toast(`Created ${name.value}. Give it a key next.`);
      view.refresh();
    },
  });
}
