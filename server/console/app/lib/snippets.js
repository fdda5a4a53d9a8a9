// A chat request as code. The key is left to the environment, so that a snippet is safe to share.

import { SERVER } from "./http.js";

/** The other fields are extensions, which the SDK takes in `extra_body`. */
const SDK_FIELDS = ["model", "messages", "temperature", "max_tokens"];

/**
 * @param {Endpoint} endpoint
 * @param {ChatRequest} request
 */
export const asCurl = (endpoint, request) =>
  [
    `curl ${shellWord(`${SERVER}${endpoint.path}/chat/completions`)}`,
    `-H "Authorization: Bearer $LORALOOM_KEY"`,
    `-H 'Content-Type: application/json'`,
    `-d ${shellWord(JSON.stringify(request))}`,
  ].join(" \\\n  ");

/**
 * @param {Endpoint} endpoint
 * @param {ChatRequest} request
 */
export function asPython(endpoint, request) {
  const fields = Object.entries(request).filter(([, value]) => value !== undefined);
  const known = fields.filter(([name]) => SDK_FIELDS.includes(name));
  const extra = fields.filter(([name]) => !SDK_FIELDS.includes(name));
  if (extra.length) known.push(["extra_body", Object.fromEntries(extra)]);
  return [
    "import os",
    "",
    "from openai import OpenAI",
    "",
    "client = OpenAI(",
    `    base_url=${python(SERVER + endpoint.path)},`,
    `    api_key=os.environ["LORALOOM_KEY"],`,
    ")",
    "reply = client.chat.completions.create(",
    ...known.map(([name, value]) => `    ${name}=${python(value)},`),
    ")",
    "print(reply.choices[0].message.content)",
  ].join("\n");
}

/** @param {string} text */
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * JSON's strings and numbers are Python's too.
 * @param {unknown} value
 * @returns {string}
 */
function python(value) {
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(python).join(", ")}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const items = Object.entries(value).map(([name, item]) => `${python(name)}: ${python(item)}`);
  return `{${items.join(", ")}}`;
}
