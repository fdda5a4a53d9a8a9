// Under a reply: makes its selected text, or the marker at which it ran on, a stored stop.

import { fill, h } from "../../lib/dom.js";
import { withEscapes, withoutEscapes } from "../../lib/format.js";
import { findRunOn } from "../../lib/stops.js";
import { button } from "../../ui/buttons.js";
import { ask } from "../../ui/dialog.js";
import { field, input } from "../../ui/fields.js";
import { stopText } from "../../ui/turns.js";

/**
 * @param {import("./reply.js").Reply} reply
 * @param {string} owner Who gets the stop, in words.
 * @param {(stop: string) => Promise<void>} store
 * @param {AbortSignal} signal
 */
export function stopBar(reply, owner, store, signal) {
  const marker = findRunOn(reply.text)?.marker ?? "";
  const bar = h("div", "stop-bar");
  /** @type {string | null} */
  let shown = null;

  // A keyboard cannot select text that is not editable.
  function type() {
    const text = input({ required: true, className: "mono", value: withEscapes(shown || marker) });
    ask({
      title: "Add a stop",
      body: field("Text", text, `Stored with ${owner}. Write a newline as \\n.`),
      verb: "Add",
      action: () => store(withoutEscapes(text.value)),
    });
  }

  function draw() {
    const selected = selectionIn(reply.body);
    if (selected === shown) return;
    shown = selected;
    const stop = selected || marker;
    const add = button(["Stop at ", stopText(stop)], () => store(stop), { kind: "small primary" });
    add.title = `Stored with ${owner}`;
    // A press would clear the selection before its click came.
    add.onmousedown = (event) => event.preventDefault();
    const lead = selected
      ? "Make this a stored stop?"
      : marker
        ? "It seems to run on."
        : "Runs on? Select the text, or";
    bar.classList.toggle("raised", stop !== "");
    const typed = button(stop ? "Edit…" : "type a stop", type, { kind: "small quiet" });
    typed.onmousedown = add.onmousedown;
    fill(bar, h("span", {}, lead), stop && add, typed);
  }
  draw();
  document.addEventListener("selectionchange", draw, { signal });
  return bar;
}

/**
 * The part of the selection that lies within `element`, if it starts there. A range's text has the
 * reply's exact white space, which a selection's may not.
 * @param {HTMLElement} element
 */
function selectionIn(element) {
  const selection = getSelection();
  const range = selection?.rangeCount ? selection.getRangeAt(0).cloneRange() : null;
  if (!range || !element.contains(range.startContainer)) return "";
  if (!element.contains(range.endContainer)) range.setEnd(element, element.childNodes.length);
  return range.toString();
}
