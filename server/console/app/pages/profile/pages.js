// The profile editor, for an adapter and for a deployment.

import { call, ifMatch, putDeployment, readDeployment } from "../../lib/admin.js";
import { h } from "../../lib/dom.js";
import { path } from "../../lib/http.js";
import { linkButton } from "../../ui/buttons.js";
import { form } from "../../ui/fields.js";
import { card, header } from "../../ui/layout.js";
import { toast } from "../../ui/toast.js";
import { PROFILE_FIELDS, profileFields } from "./form.js";
import { livePreview } from "./preview.js";

/** @param {View} view */
export async function adapterProfilePage(view) {
  const { name } = view;
  const [route, back] = [path`~/adapters/${name}`, path`#/adapters/${name}`];
  /** @type {Version} */
  const newest = await call("GET", route);

  /** @param {Profile} draft */
  async function save(draft) {
    // A patch keeps the fields that it leaves out.
    const body = Object.fromEntries(PROFILE_FIELDS.map((field) => [field, draft[field] ?? null]));
    const { version } = await call("PATCH", route, { body, headers: ifMatch(newest.version) });
    toast(version === newest.version ? "Nothing has changed." : `Saved as v${version}.`);
  }
  return [
    header(`Profile of ${name}`, {
      trail: [
        ["Adapters", "#/adapters"],
        [name, back],
      ],
      about: `Saving makes a new version, which shares the weights of v${newest.version}.`,
    }),
    await editor(view, newest.profile, { adapter: name }, save, back),
  ];
}

/** @param {View} view */
export async function deploymentProfilePage(view) {
  const { deployment, tag } = await readDeployment(view.name);
  const { name, profile, base_model } = deployment;

  /** @param {Profile} draft */
  async function save(draft) {
    await putDeployment({ ...deployment, profile: draft }, ifMatch(tag));
    toast(`Saved the profile of ${name}.`);
  }
  return [
    header(`Profile of ${name}`, {
      trail: [["Deployments", "#/deployments"]],
      about: "It applies to every request at this deployment, beneath an adapter’s own profile.",
    }),
    await editor(view, profile, { base_model }, save, "#/deployments"),
  ];
}

/**
 * @param {View} view
 * @param {Profile} stored
 * @param {Parameters<typeof livePreview>[1]} subject
 * @param {(draft: Profile) => Promise<void>} save
 * @param {string} back The address to return to.
 */
async function editor(view, stored, subject, save, back) {
  const draft = structuredClone(stored);
  const preview = livePreview(draft, subject);
  view.guard(() => JSON.stringify(draft) !== JSON.stringify(stored));
  async function submit() {
    await save(draft);
    view.guard(() => false);
    location.hash = back;
  }
  const fields = profileFields(draft, preview.template);
  const inputs = form(fields, h("button", "primary", "Save"), submit, linkButton("Cancel", back));
  inputs.oninput = preview.updateSoon;
  await preview.update();
  return h("div", "editor", card("Settings", inputs), preview.element);
}
