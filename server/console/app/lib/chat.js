// Streams a chat reply.

import { path, send } from "./http.js";
import { key, tenant } from "./session.js";

/**
 * @param {string | null} deployment
 * @returns {Endpoint}
 */
export function endpointOf(deployment, apiKey = key()) {
  const prefix = deployment ? path`/${tenant()}/deployments/v2/llms/${deployment}` : "";
  return { deployment, path: `${prefix}/v1`, key: apiKey };
}

/**
 * @typedef {object} Outcome
 * @property {Ending} ending
 * @property {number} tokens
 * @property {number} firstTokenSeconds
 * @property {number} lastTokenSeconds
 */

/**
 * @param {Endpoint} endpoint
 * @param {ChatRequest} request
 * @param {AbortSignal} signal
 * @param {object} listener
 * @param {(version: string | null) => void} listener.onStart Gets `name/3`, if an adapter serves.
 * @param {(content: string, reasoning: string) => void} listener.onText
 * @returns {Promise<Outcome>} Its times are the browser's, so they include the network's.
 */
export async function streamChat(endpoint, request, signal, { onStart, onText }) {
  const started = performance.now();
  const body = { ...request, stream: true, stream_options: { include_usage: true } };
  const route = `${endpoint.path}/chat/completions`;
  const response = await send(endpoint.key, "POST", route, { body, signal });
  onStart(response.headers.get("X-Loraloom-Adapter"));

  let ending, firstTokenSeconds;
  let lastTokenSeconds = 0;
  let tokens = 0;
  for await (const chunk of events(response)) {
    if (chunk.error) throw new Error(chunk.error.message);
    tokens = chunk.usage?.completion_tokens ?? tokens;
    const [choice] = chunk.choices;
    if (!choice) continue;
    lastTokenSeconds = (performance.now() - started) / 1000;
    firstTokenSeconds ??= lastTokenSeconds;
    onText(choice.delta.content ?? "", choice.delta.reasoning ?? "");
    if (choice.finish_reason) ending = choice;
  }
  if (!ending) throw new Error("The connection closed before the reply ended.");
  return { ending, tokens, firstTokenSeconds: firstTokenSeconds ?? 0, lastTokenSeconds };
}

/**
 * `EventSource` can send neither a body nor a key.
 * @param {Response} response
 */
async function* events(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read; (read = await reader?.read()) && !read.done;) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}
