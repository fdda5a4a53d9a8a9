// Sends one conversation to several models at once, a column for each.

import { signOutIfKeyIsDead } from "../../lib/admin.js";
import { endpointOf } from "../../lib/chat.js";
import { h } from "../../lib/dom.js";
import { hasStatus, send } from "../../lib/http.js";
import { button } from "../../ui/buttons.js";
import { select } from "../../ui/fields.js";
import { empty, header } from "../../ui/layout.js";
import { forgetBorrowedKey, inferenceKey, offerKey, reachableDeployments } from "./access.js";
import { playgroundLink } from "./address.js";
import { Column } from "./column.js";
import { composer } from "./composer.js";
import { settingsBar } from "./settings.js";

const MAX_COLUMNS = 4;

/** @param {View} view */
export async function playgroundPage(view) {
  const [deployments, key] = [await reachableDeployments(), inferenceKey()];
  const deployment = view.query.get("deployment") ?? deployments[0];
  if (!key) return [header("Playground"), offerKey(view)];
  if (deployment === undefined) {
    const cause = "This key’s scope lists no deployment that exists.";
    return [header("Playground"), empty("playground", "Nothing to chat with", cause)];
  }
  const endpoint = endpointOf(deployment || null, key);
  try {
    const listed = await send(key, "GET", `${endpoint.path}/models`);
    return playground(view, endpoint, deployments, (await listed.json()).data);
  } catch (error) {
    if (!(hasStatus(error, 401) && forgetBorrowedKey())) signOutIfKeyIsDead(error);
    return [header("Playground"), offerKey(view)];
  }
}

/**
 * @param {View} view
 * @param {Endpoint} endpoint
 * @param {string[]} deployments
 * @param {Model[]} models
 */
function playground(view, endpoint, deployments, models) {
  /** @type {Column[]} */
  const columns = [];
  const grid = h("div", "columns");
  const settings = settingsBar(models);
  const message = composer({
    send(text) {
      if (!settings.element.reportValidity()) return false;
      for (const column of columns) column.ask(text);
      return true;
    },
    stop: () => columns.forEach((column) => column.stop()),
  });
  const unused = () => models.find(({ id }) => !columns.some((it) => it.model.startsWith(id)));
  const addButton = button("Add a column", () => add((unused() ?? models[0])?.id ?? ""), {
    icon: "plus",
  });

  function onChange() {
    addButton.disabled = columns.length >= MAX_COLUMNS;
    grid.dataset.count = `${columns.length}`;
    message.show(
      columns.some((it) => it.isBusy),
      columns.every((it) => it.isEmpty),
    );
    // So that a reload or a shared link shows the same columns.
    const chosen = columns.map((it) => it.model);
    if (grid.isConnected)
      history.replaceState(null, "", playgroundLink(chosen, endpoint.deployment));
  }

  /** @param {Column} column */
  function onRemove(column) {
    columns.splice(columns.indexOf(column), 1);
    column.element.remove();
    onChange();
    message.focus();
  }

  /** @param {string} model */
  function add(model) {
    const context = { endpoint, models, settings, signal: view.signal, onChange, onRemove };
    const column = new Column(model, context);
    columns.push(column);
    grid.append(column.element);
    onChange();
  }

  const asked = view.query.getAll("model");
  const adapter = models.find(({ parent }) => parent);
  const first = endpoint.deployment ? [""] : [adapter?.parent ?? models[0]?.id, adapter?.id];
  for (const model of (asked.length ? asked : first).slice(0, MAX_COLUMNS)) {
    if (model !== undefined) add(model);
  }

  const place = select(
    deployments.map((name) => [name, name ? `Deployment ${name}` : "Endpoint /v1"]),
    { value: endpoint.deployment ?? "", ariaLabel: "Endpoint" },
  );
  place.onchange = () => (location.hash = playgroundLink([], place.value));
  const clear = button("Clear", () => columns.forEach((column) => column.clear()));
  const actions = [deployments.length > 1 && place, clear, addButton];
  return [header("Playground", { actions }), settings.element, grid, message.element];
}
