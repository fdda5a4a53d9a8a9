// Who is signed in, and what they may do. The server enforces the same rules; these only decide
// what is offered. The key is kept for this tab alone.

import { send } from "./http.js";

const KEY = "loraloom.key";
const TENANT = "loraloom.tenant";

/** @type {Identity | null} */
let current = null;

/** Fires `change` on signing in or out, with any reason as its `detail`. */
export const sessionEvents = new EventTarget();

export const key = () => sessionStorage.getItem(KEY) ?? "";

export const isSignedIn = () => current !== null;

export function identity() {
  if (!current) throw new Error("You are signed out.");
  return current;
}

/** @param {string} candidate */
export async function signIn(candidate) {
  if (!/^[ -~]+$/.test(candidate)) throw new Error("A key has only ASCII characters, on one line.");
  current = await (await send(candidate, "GET", "/admin/v1/whoami")).json();
  sessionStorage.setItem(KEY, candidate);
  sessionEvents.dispatchEvent(new CustomEvent("change"));
}

export function signOut(reason = "") {
  current = null;
  sessionStorage.removeItem(KEY);
  sessionStorage.removeItem(TENANT);
  sessionEvents.dispatchEvent(new CustomEvent("change", { detail: reason }));
}

/** The tenant on show, which only the admin key can choose. */
export const tenant = () => (isAdmin() && sessionStorage.getItem(TENANT)) || identity().tenant;

/** @param {string} name */
export const chooseTenant = (name) => sessionStorage.setItem(TENANT, name);

export const isAdmin = () => identity().role === "admin";

export const canManage = () => identity().role !== "infer";

export const managesWholeTenant = () =>
  canManage() && !identity().adapters && !identity().deployments;

/**
 * A key with a scope changes only what it lists.
 * @param {"adapters" | "deployments"} kind
 * @param {string} [name] Without one: whether it can change any.
 */
export function canChange(kind, name) {
  const listed = canManage() ? (identity()[kind] ?? []) : [];
  return managesWholeTenant() || (name === undefined ? listed.length > 0 : listed.includes(name));
}
