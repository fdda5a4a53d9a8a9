// Labelled inputs, and the form around them.

import { fill, h, uniqueId } from "../lib/dom.js";
import { explain } from "../lib/format.js";
import { whileBusy } from "./buttons.js";
import { notice } from "./layout.js";

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  control.id = uniqueId();
  const help = hint && h("p", { className: "hint", id: uniqueId() }, hint);
  if (help) control.setAttribute("aria-describedby", help.id);
  return h("div", "field", h("label", { htmlFor: control.id }, label), control, help);
}

/** @param {Partial<HTMLInputElement>} properties */
export const input = (properties = {}) =>
  h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: false, ...properties });

/** @param {Partial<HTMLInputElement>} properties */
export const nameInput = (properties = {}) =>
  input({
    required: true,
    maxLength: 128,
    pattern: "[\\w.\\-]+",
    title: "Letters, digits, “.”, “_” and “-”",
    ...properties,
  });

/** @param {HTMLInputElement} control A number input, which may be left empty. */
export const numberIn = (control) => (control.value === "" ? undefined : control.valueAsNumber);

/** @typedef {string | [value: string, text: string]} Choice */

/** @param {Choice[]} choices */
export const options = (choices) =>
  choices.map((choice) => {
    const [value, text] = typeof choice === "string" ? [choice, choice] : choice;
    return new Option(text, value);
  });

/**
 * @param {Choice[]} choices
 * @param {Partial<HTMLSelectElement>} properties
 */
export const select = (choices, properties = {}) => h("select", properties, options(choices));

/**
 * Shows a failure of `action` in the form, so that nothing that was typed is lost.
 * @param {Child} body
 * @param {HTMLButtonElement} submit
 * @param {() => unknown} action
 * @param {Child} [otherButtons]
 */
export function form(body, submit, action, otherButtons) {
  const problem = h("div", { className: "problem", role: "alert" });
  const element = h("form", "stack", body, problem, h("div", "actions", otherButtons, submit));
  element.onsubmit = (event) => {
    event.preventDefault();
    fill(problem);
    whileBusy(submit, action).catch((error) => fill(problem, notice("bad", explain(error))));
  };
  return element;
}
