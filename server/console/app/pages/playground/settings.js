// What every column's request shares.

import { h } from "../../lib/dom.js";
import { field, input, numberIn } from "../../ui/fields.js";

/** Enough to see a reply run on, without waiting for it to fill the context. */
const MAX_TOKENS = 200;

/** @param {Model[]} models */
export function settingsBar(models) {
  const most = Math.min(MAX_TOKENS, ...models.flatMap(({ max_model_len }) => max_model_len ?? []));
  const number = { type: "number", placeholder: "Default" };
  const system = input({ placeholder: "None" });
  const temperature = input({ ...number, min: "0", max: "2", step: "any", value: "0" });
  const maxTokens = input({ ...number, min: "1", value: `${most}` });
  const element = h(
    "form",
    { className: "settings", ariaLabel: "Settings" },
    field("System message", system),
    field("Temperature", temperature),
    field("Max tokens", maxTokens),
  );

  /**
   * @param {string} model
   * @param {Message[]} messages
   * @returns {ChatRequest}
   */
  const request = (model, messages) => ({
    model,
    messages: system.value ? [{ role: "system", content: system.value }, ...messages] : messages,
    temperature: numberIn(temperature),
    max_tokens: numberIn(maxTokens),
    // A reply often runs on past a special token, which must show if it is to become a stop.
    skip_special_tokens: false,
  });
  return { element, request };
}
