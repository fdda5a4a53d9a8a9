// Calls the server that served this page.

/** Found from the page's own address, so that a proxy's prefix is kept. It ends in no slash. */
export const SERVER = new URL("..", location.href).href.slice(0, -1);

export const UNREACHABLE = "The server cannot be reached. Check that it is running, and try again.";

export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} body An OpenAI error body, or whatever a proxy sent in its place.
   */
  constructor(status, body) {
    super(messageOf(status, body));
    this.status = status;
  }
}

/**
 * @param {number} status
 * @param {string} body
 * @returns {string}
 */
function messageOf(status, body) {
  if (status === 412) return "Someone else has changed this meanwhile. Reload, and try again.";
  try {
    return JSON.parse(body).error.message;
  } catch {
    return `The server, or a proxy in front of it, answered with status ${status}.`;
  }
}

/**
 * @param {unknown} error
 * @param {number} status
 */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/**
 * A template tag for paths, which keeps each value within its own segment.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} values
 */
export function path(parts, ...values) {
  // A browser resolves these, even when they are encoded, so the call would hit another route.
  const dots = values.find((value) => value === "." || value === "..");
  if (dots) throw new Error(`“${dots}” cannot be a name.`);
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * @typedef {object} Options
 * @property {unknown} [body] Sent as JSON.
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

/**
 * Resolves only to a response that succeeded.
 * @param {string} key
 * @param {string} method
 * @param {string} route
 * @param {Options} options
 */
export async function send(key, method, route, { body, headers, signal } = {}) {
  const response = await fetch(SERVER + route, {
    method,
    signal,
    cache: "no-store",
    headers: {
      Authorization: `Bearer ${key}`,
      ...(body !== undefined && { "Content-Type": "application/json" }),
      ...headers,
    },
    body: JSON.stringify(body),
  }).catch((cause) => {
    throw signal?.aborted ? cause : new Error(UNREACHABLE, { cause });
  });
  if (!response.ok) throw new ApiError(response.status, await response.text());
  return response;
}
