// Modal dialogs. The browser's own element keeps the focus inside, and closes on Escape.

import { h, uniqueId } from "../lib/dom.js";
import { button, iconButton } from "./buttons.js";
import { form } from "./fields.js";

/**
 * @typedef {object} Dialog
 * @property {(...content: Child[]) => void} show Replaces what it holds.
 * @property {() => void} close
 * @property {AbortSignal} signal Aborted when it closes.
 */

/**
 * @param {string} title
 * @returns {Dialog}
 */
export function openDialog(title, { isWide = false } = {}) {
  const open = new AbortController();
  /** @type {() => void} */
  const close = () => element.close();
  const heading = h("h2", { id: uniqueId() }, title);
  const top = h("header", {}, heading, iconButton("close", "Close", close));
  const element = h("dialog", isWide ? "wide" : "", top);
  element.setAttribute("aria-labelledby", heading.id);
  element.onclose = () => {
    open.abort();
    element.remove();
  };
  document.body.append(element);
  element.showModal();

  /** @param {Child[]} content */
  function show(...content) {
    const body = h("div", "stack", content);
    element.replaceChildren(top, body);
    const first = body.querySelector("input, select, textarea") ?? body.querySelector("a, button");
    /** @type {HTMLElement | null} */ (first ?? top.querySelector("button"))?.focus();
  }
  return { show, close, signal: open.signal };
}

/**
 * A dialog that closes once `action` succeeds.
 * @param {object} question
 * @param {string} question.title
 * @param {Child} question.body
 * @param {string} question.verb
 * @param {boolean} [question.isDangerous]
 * @param {() => unknown} question.action
 * @param {() => unknown} [question.after] Runs once it has closed, with the focus back on the page.
 */
export function ask({ title, body, verb, isDangerous, action, after }) {
  const dialog = openDialog(title);
  const submit = h("button", isDangerous ? "danger" : "primary", verb);
  const act = async () => {
    await action();
    dialog.close();
    after?.();
  };
  dialog.show(form(body, submit, act, button("Cancel", dialog.close)));
}
