import {
  call,
  IF_ABSENT,
  ifMatch,
  list,
  ownDeployment,
  putDeployment,
  readDeployment,
} from "../lib/admin.js";
import { endpointOf } from "../lib/chat.js";
import { h, uniqueId } from "../lib/dom.js";
import { hasStatus, path } from "../lib/http.js";
import { canChange } from "../lib/session.js";
import { button, iconButton, linkButton } from "../ui/buttons.js";
import { sampleRequest, showRequest } from "../ui/code.js";
import { ask } from "../ui/dialog.js";
import { field, input, nameInput, options, select } from "../ui/fields.js";
import { badge, card, empty, header, muted, table } from "../ui/layout.js";
import { profileSummary } from "../ui/turns.js";
import { playgroundLink } from "./playground/address.js";

/** @param {Deployment} deployment */
const isBuiltIn = ({ name, base_model }) => name === ownDeployment(base_model);

/** @param {View} view */
export async function deploymentsPage(view) {
  /** @type {Deployment[]} */
  const deployments = await list("~/deployments");
  const bases = [...new Set(deployments.map((it) => it.base_model))];
  const rows = table(deployments, {
    Name: (it) => [h("strong", "name", it.name), isBuiltIn(it) && badge("plain", "serves /v1")],
    ...(bases.length > 1 && { "Base model": (/** @type {Deployment} */ it) => it.base_model }),
    "Default adapter": ({ adapter }) => (adapter ? h("code", {}, adapter) : muted("None")),
    Profile: ({ profile }) => profileSummary(profile),
    Actions: (it) => actions(view, it),
  });
  const create = button("New deployment", () => askToCreate(view, bases), {
    kind: "primary",
    icon: "plus",
  });
  return [
    header("Deployments", {
      about: "Named endpoints, each with its own address, default adapter and profile.",
      actions: canChange("deployments") && create,
    }),
    deployments.length
      ? card("All deployments", rows)
      : empty("deployments", "No deployments", "There is none that this key may see."),
  ];
}

/**
 * @param {View} view
 * @param {Deployment} deployment
 */
function actions(view, deployment) {
  const { name } = deployment;
  /** @param {string} text */
  const look = (text) => ({ kind: "small", label: `${text} ${name}` });
  const changes = [
    button("Adapter", () => askForAdapter(view, name), look("Default adapter of")),
    linkButton("Profile", path`#/deployments/${name}/profile`, look("Profile of")),
  ];
  const verb = isBuiltIn(deployment) ? "Reset" : "Delete";
  const remove = () =>
    ask({
      title: `${verb} ${name}?`,
      body: isBuiltIn(deployment)
        ? h("p", {}, "It stays, without its profile and its default adapter.")
        : h("p", {}, "Requests to its address will fail. Its adapters stay."),
      verb,
      isDangerous: true,
      action: () => call("DELETE", path`~/deployments/${name}`),
      after: view.refresh,
    });
  const isEditable = canChange("deployments", name);
  const code = () => showRequest(endpointOf(name), sampleRequest(""));
  return [
    linkButton("Try", playgroundLink([], name), look("Try")),
    isEditable && changes,
    iconButton("code", `Call ${name} with curl or Python`, code),
    isEditable && iconButton(isBuiltIn(deployment) ? "undo" : "trash", `${verb} ${name}`, remove),
  ];
}

/** @param {string | null} value */
async function adapterField(value) {
  /** @type {Version[]} */
  const adapters = await list("~/adapters");
  const names = h("datalist", { id: uniqueId() }, options(adapters.map(({ name }) => name)));
  const control = input({ value: value ?? "", placeholder: "None: the base model answers" });
  control.setAttribute("list", names.id);
  const hint = "For requests that name no model: support, support/3 or support@prod.";
  return {
    elements: [field("Default adapter", control, hint), names],
    value: () => control.value.trim() || null,
  };
}

/**
 * @param {View} view
 * @param {string[]} bases
 */
async function askToCreate(view, bases) {
  const [name, base, adapter] = [nameInput(), select(bases), await adapterField(null)];
  ask({
    title: "New deployment",
    body: [field("Name", name), bases.length > 1 && field("Base model", base), adapter.elements],
    verb: "Create",
    action() {
      const body = { base_model: base.value || undefined, adapter: adapter.value() };
      const creating = call("PUT", path`~/deployments/${name.value}`, { body, headers: IF_ABSENT });
      return creating.catch((error) => {
        throw hasStatus(error, 412) ? new Error("A deployment has that name already.") : error;
      });
    },
    after: view.refresh,
  });
}

/**
 * @param {View} view
 * @param {string} name
 */
async function askForAdapter(view, name) {
  const { deployment, tag } = await readDeployment(name);
  const adapter = await adapterField(deployment.adapter);
  ask({
    title: `Deployment ${name}`,
    body: adapter.elements,
    verb: "Save",
    action: () => putDeployment({ ...deployment, adapter: adapter.value() }, ifMatch(tag)),
    after: view.refresh,
  });
}
