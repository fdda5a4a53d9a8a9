// The admin API, as the signed-in key. A leading `~` in a route stands for the tenant on show.

import { ApiError, hasStatus, path, send, SERVER, UNREACHABLE } from "./http.js";
import { key, signOut, tenant } from "./session.js";

/** @param {string} route */
const expand = (route) => `/admin/v1${route.replace(/^~/, () => path`/tenants/${tenant()}`)}`;

/**
 * @param {unknown} error
 * @returns {never}
 */
export function signOutIfKeyIsDead(error) {
  if (hasStatus(error, 401)) signOut("Your key has expired or been revoked. Sign in again.");
  throw error;
}

/**
 * @param {string} method
 * @param {string} route
 * @param {import("./http.js").Options} [options]
 */
export const respond = (method, route, options) =>
  send(key(), method, expand(route), options).catch(signOutIfKeyIsDead);

/**
 * @param {string} method
 * @param {string} route
 * @param {import("./http.js").Options} [options]
 * @returns {Promise<any>} The JSON body, if there is one.
 */
export async function call(method, route, options) {
  const response = await respond(method, route, options);
  return response.status === 204 ? null : response.json();
}

/**
 * @param {string} route
 * @returns {Promise<any[]>} The items of every page.
 */
export async function list(route) {
  const items = [];
  for (let after = ""; after !== null;) {
    const page = await call("GET", `${route}?${new URLSearchParams({ limit: "1000", after })}`);
    items.push(...page.data);
    after = page.next;
  }
  return items;
}

/**
 * Headers that refuse a change if someone else's came first.
 * @param {string | number} tag An ETag, or the number that it holds.
 */
export const ifMatch = (tag) => ({ "If-Match": typeof tag === "number" ? `"${tag}"` : tag });

export const IF_ABSENT = { "If-None-Match": "*" };

/**
 * @param {string} name
 * @returns {Promise<{deployment: Deployment, tag: string}>}
 */
export async function readDeployment(name) {
  const response = await respond("GET", path`~/deployments/${name}`);
  return { deployment: await response.json(), tag: response.headers.get("ETag") ?? "*" };
}

/**
 * @param {Deployment} deployment
 * @param {Record<string, string>} headers
 */
export const putDeployment = ({ name, base_model, adapter, profile }, headers) =>
  call("PUT", path`~/deployments/${name}`, { body: { base_model, adapter, profile }, headers });

/** Each base model is also a deployment, so this needs no key that can infer. */
export async function listBaseModels() {
  /** @type {Deployment[]} */
  const deployments = await list("~/deployments");
  return [...new Set(deployments.map((deployment) => deployment.base_model))];
}

/**
 * The name of the deployment that `/v1` uses for a base model.
 * @param {string} baseModel
 */
export const ownDeployment = (baseModel) => baseModel.split("/").findLast(Boolean) ?? baseModel;

/**
 * Posts a form. `fetch` cannot say how much of a body it has sent.
 * @param {string} route
 * @param {FormData} form
 * @param {(share: number) => void} onProgress
 * @param {AbortSignal} signal
 * @returns {Promise<any>}
 */
export function upload(route, form, onProgress, signal) {
  const request = new XMLHttpRequest();
  const uploading = new Promise((resolve, reject) => {
    request.open("POST", SERVER + expand(route));
    request.setRequestHeader("Authorization", `Bearer ${key()}`);
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / (total || 1));
    request.onload = () =>
      request.status === 201
        ? resolve(request.responseText)
        : reject(new ApiError(request.status, request.responseText));
    request.onerror = () => reject(new Error(UNREACHABLE));
    request.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => request.abort());
    request.send(form);
  });
  return uploading.then(JSON.parse, signOutIfKeyIsDead);
}
