// Which key and which deployments the playground may use.

import { call, list, ownDeployment } from "../../lib/admin.js";
import { canManage, identity, key, sessionEvents, tenant } from "../../lib/session.js";
import { button } from "../../ui/buttons.js";
import { empty } from "../../ui/layout.js";

const LOAN_SECONDS = 3600;

/**
 * Keys that the admin has made for other tenants' playgrounds. They live in this page's memory.
 * @type {Map<string, string>}
 */
const borrowed = new Map();
sessionEvents.addEventListener("change", () => borrowed.clear());

/** The admin key infers as `default` alone, so it may have none for the tenant on show. */
export const inferenceKey = () => (tenant() === identity().tenant ? key() : borrowed.get(tenant()));

/** @returns {boolean} Whether there was a borrowed key. */
export const forgetBorrowedKey = () => borrowed.delete(tenant());

/** @param {View} view */
export function offerKey(view) {
  async function borrow() {
    const body = { role: "infer", expires_at: Math.round(Date.now() / 1000) + LOAN_SECONDS };
    borrowed.set(tenant(), (await call("POST", "~/keys", { body })).key);
    await view.refresh();
  }
  return empty(
    "keys",
    `Chat as ${tenant()}`,
    "The admin key chats only as tenant “default”. These requests need a key of this tenant, " +
      "and count towards its usage.",
    button("Create a key for one hour", borrow, { kind: "primary" }),
  );
}

/** @returns {Promise<string[]>} Their names. "" stands for `/v1`, where the key can call that. */
export async function reachableDeployments() {
  const scope = identity().deployments;
  if (!canManage()) return scope ?? [""];
  /** @type {Deployment[]} */
  const deployments = await list("~/deployments");
  const isOwn = (/** @type {Deployment} */ it) => it.name === ownDeployment(it.base_model);
  return [...(deployments.some(isOwn) ? [""] : []), ...deployments.map(({ name }) => name)];
}
