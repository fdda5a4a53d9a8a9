// The inputs for every field of a profile. Each changes only its own field of the draft, so what
// the user does not touch is saved as it was read.

import { h } from "../../lib/dom.js";
import { withEscapes, withoutEscapes } from "../../lib/format.js";
import { stopFault } from "../../lib/stops.js";
import { checked, field, input, numberIn, select, wholeNumberInput } from "../../ui/fields.js";

const TEMPLATES = ["chatml", "llama2", "llama3", "mistral", "alpaca", "vicuna"];
const SAMPLING = {
  temperature: "Temperature",
  max_tokens: "Max tokens",
  top_p: "Top p",
  top_k: "Top k",
  min_p: "Min p",
  repetition_penalty: "Repetition penalty",
  presence_penalty: "Presence penalty",
  frequency_penalty: "Frequency penalty",
};
/** @type {Record<string, number>} The least of those that are whole numbers. */
const WHOLE = { max_tokens: 1, top_k: -1 };
const MAX_TOKEN_ID = 2 ** 32 - 1;
/** @type {import("../../ui/fields.js").Choice} */
const INHERITED = ["", "Inherited"];
const TOOL_FORMATS = [
  "hermes",
  "llama3",
  "mistral",
  "harmony",
  "qwen3_xml",
  "glm",
  "gemma4",
  "deepseek_v3",
  "deepseek_v31",
  "kimi_k2",
  "granite",
];
const REASONING_FORMATS = ["think", "mistral", "harmony", "gemma4", "none"];

/** @type {(keyof Profile)[]} */
export const PROFILE_FIELDS = [
  "chat_template",
  "stop",
  "stop_token_ids",
  "eos_token_ids",
  "infer_stops",
  "special_tokens_in_content",
  "tool_format",
  "reasoning_format",
  "defaults",
];

/**
 * @param {Profile} draft
 * @param {() => string} presentTemplate The text that a custom template starts from.
 */
export function profileFields(draft, presentTemplate) {
  const stops = h("textarea", {
    className: "mono",
    rows: 3,
    spellcheck: false,
    value: draft.stop?.map(withEscapes).join("\n") ?? "",
    oninput() {
      const lines = stopsIn(stops.value);
      draft.stop = lines.length ? lines : undefined;
    },
  });
  checked(stops, (text) => stopsIn(text).map(stopFault).find(Boolean) ?? false);
  const more = h(
    "div",
    "fields",
    field("Stop token ids", tokenIds(draft, "stop_token_ids"), "Added to the others"),
    field("EOS token ids", tokenIds(draft, "eos_token_ids"), "Replace the inherited ones"),
    field("Tool calls", format(draft, "tool_format", TOOL_FORMATS)),
    field("Reasoning", format(draft, "reasoning_format", REASONING_FORMATS)),
    field("Special tokens in messages", onOrOff(draft, "special_tokens_in_content")),
  );
  return [
    templateFields(draft, presentTemplate),
    field("Stop strings", stops, "One a line, spaces included. Write a newline as \\n."),
    field("Infer stops from the template", onOrOff(draft, "infer_stops")),
    folded("Sampling defaults", sampling(draft)),
    folded("Tokens and formats", more),
  ];
}

/** @param {string} text */
const stopsIn = (text) => text.split("\n").filter(Boolean).map(withoutEscapes);

/**
 * @param {Profile} draft
 * @param {() => string} presentTemplate
 */
function templateFields(draft, presentTemplate) {
  const stored = draft.chat_template ?? "";
  const isCustom = stored !== "" && !TEMPLATES.includes(stored);
  const kind = select([INHERITED, ...TEMPLATES, ["custom", "Custom Jinja"]], {
    value: isCustom ? "custom" : stored,
  });
  const text = h("textarea", { className: "mono", rows: 12, spellcheck: false });
  text.value = isCustom ? stored : "";
  const custom = Object.assign(field("Jinja", text), { hidden: !isCustom });
  text.oninput = () => (draft.chat_template = text.value || undefined);
  kind.oninput = () => {
    custom.hidden = kind.value !== "custom";
    if (!custom.hidden) text.value ||= presentTemplate();
    draft.chat_template = (custom.hidden ? kind.value : text.value) || undefined;
  };
  return [field("Chat template", kind), custom];
}

/**
 * @param {Profile} draft
 * @param {"infer_stops" | "special_tokens_in_content"} name
 */
function onOrOff(draft, name) {
  const control = select([INHERITED, ["true", "On"], ["false", "Off"]]);
  control.value = `${draft[name] ?? ""}`;
  control.oninput = () => (draft[name] = control.value ? control.value === "true" : undefined);
  return control;
}

/**
 * @param {Profile} draft
 * @param {"tool_format" | "reasoning_format"} name
 * @param {string[]} formats
 */
function format(draft, name, formats) {
  const control = select([["", "Inferred"], ...formats], { value: draft[name] ?? "" });
  control.oninput = () => (draft[name] = control.value || undefined);
  return control;
}

/**
 * @param {Profile} draft
 * @param {"stop_token_ids" | "eos_token_ids"} name
 */
function tokenIds(draft, name) {
  const control = input({ value: draft[name]?.join(", ") ?? "" });
  const ids = () => control.value.match(/\d+/g)?.map(Number);
  control.oninput = () => (draft[name] = ids());
  return checked(control, (text) => {
    const isValid = /^[\d,\s]*$/.test(text) && !ids()?.some((id) => id > MAX_TOKEN_ID);
    return !isValid && "Give the numbers of tokens, with commas between them.";
  });
}

/** @param {Profile} draft */
function sampling(draft) {
  const fields = Object.entries(SAMPLING).map(([name, label]) => {
    const [least, placeholder] = [WHOLE[name], "Inherited"];
    const control =
      least === undefined
        ? input({ type: "number", step: "any", placeholder })
        : wholeNumberInput(least, { placeholder });
    control.value = `${draft.defaults?.[name] ?? ""}`;
    control.oninput = () => {
      const [defaults, value] = [{ ...draft.defaults }, numberIn(control)];
      if (value === undefined) delete defaults[name];
      else defaults[name] = value;
      draft.defaults = Object.keys(defaults).length ? defaults : undefined;
    };
    return field(label, control);
  });
  return h("div", "fields", fields);
}

/**
 * It starts open if any of its fields is set.
 * @param {string} title
 * @param {HTMLElement} fields
 */
function folded(title, fields) {
  const controls = [...fields.querySelectorAll("input"), ...fields.querySelectorAll("select")];
  const open = controls.some((control) => control.value !== "");
  return h("details", { open }, h("summary", {}, title), fields);
}
