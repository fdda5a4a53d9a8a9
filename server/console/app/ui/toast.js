// A passing message, above the page and any dialog.

import { h } from "../lib/dom.js";
import { explain } from "../lib/format.js";
import { icon } from "./icons.js";

const SHOWN_MS = 6000;

/**
 * It replaces the last one. An error stays until it is dismissed.
 * @param {Child} message
 */
export function toast(message, isError = false) {
  document.querySelector(".toast")?.remove();
  const dismiss = () => element.remove();
  const element = h(
    "div",
    { className: `toast ${isError ? "bad" : "good"}`, role: isError ? "alert" : "status" },
    icon(isError ? "warning" : "check"),
    h("span", {}, message),
    h(
      "button",
      { className: "quiet square", ariaLabel: "Dismiss", onclick: dismiss },
      icon("close"),
    ),
  );
  // Outside a modal dialog, it could be neither clicked nor heard.
  (document.querySelector("dialog[open]") ?? document.body).append(element);
  if (!isError) setTimeout(dismiss, SHOWN_MS);
}

/** @param {unknown} error */
export function toastError(error) {
  const wasCancelled = error instanceof DOMException && error.name === "AbortError";
  if (!wasCancelled) toast(explain(error), true);
}
