// The parts that pages are made of.

import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { icon } from "./icons.js";

/** @typedef {"good" | "warn" | "bad" | "accent" | "plain"} Tone */

/**
 * @param {string} title
 * @param {{about?: Child, actions?: Child, trail?: [text: string, href: string][]}} parts
 */
export function header(title, { about, actions, trail } = {}) {
  const links = trail?.map(([text, href]) => h("a", { href }, text));
  return h(
    "header",
    "page-header",
    h(
      "div",
      {},
      links && h("nav", { className: "trail", ariaLabel: "Breadcrumb" }, links),
      h("h1", { tabIndex: -1 }, title),
      about && h("p", "muted", about),
    ),
    actions && h("div", "row", actions),
  );
}

/**
 * @param {string} title
 * @param {Child} body
 * @param {Child} [actions]
 */
export const card = (title, body, actions) =>
  h(
    "section",
    { className: "card", ariaLabel: title },
    h("header", {}, h("h2", {}, title), actions && h("div", "row", actions)),
    body,
  );

/**
 * Says why there is nothing here, and what to do next.
 * @param {import("./icons.js").IconName} name
 * @param {string} title
 * @param {Child} text
 * @param {Child} [actions]
 */
export const empty = (name, title, text, actions) =>
  h(
    "div",
    "empty",
    h("span", "emblem", icon(name)),
    h("h2", {}, title),
    h("p", "muted", text),
    actions && h("div", "row", actions),
  );

/**
 * @param {Tone} tone
 * @param {Child[]} content
 */
export const notice = (tone, ...content) =>
  h("div", `notice ${tone}`, icon(tone === "good" ? "check" : "warning"), h("div", {}, content));

/** @param {string[]} texts */
export const warnings = (texts) => [...new Set(texts)].map((text) => notice("warn", text));

/**
 * @param {Tone} tone
 * @param {Child[]} content
 */
export const badge = (tone, ...content) => h("span", `badge ${tone}`, content);

/** @param {Child[]} content */
export const muted = (...content) => h("span", "muted", content);

/** @param {number} unixSeconds */
export const time = (unixSeconds) => h("span", "time muted", moment(unixSeconds));

/** @param {[name: string, value: Child][]} facts */
export const tiles = (facts) =>
  h(
    "dl",
    "tiles",
    facts.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );

/**
 * On a narrow screen each row becomes a block. A column named "Actions" shows no heading.
 * @template T
 * @param {T[]} items
 * @param {Record<string, (item: T) => Child>} columns
 */
export const table = (items, columns) => tableOf(items, Object.entries(columns));

/**
 * As `table`, for headings that come from users and so cannot be an object's keys.
 * @template T
 * @param {T[]} items
 * @param {[heading: string, cell: (item: T) => Child][]} columns
 */
export function tableOf(items, columns) {
  const headings = columns.map(([name]) =>
    h("th", { scope: "col" }, h("span", name === "Actions" ? "unseen" : "", name)),
  );
  /** @param {T} item */
  const cells = (item) =>
    columns.map(([name, read]) => {
      const cell = h("td", {}, h("div", "cell", read(item)));
      cell.dataset.label = name;
      return cell;
    });
  const rows = items.map((item) => h("tr", {}, cells(item)));
  const grid = h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows));
  return h("div", "table", grid);
}
