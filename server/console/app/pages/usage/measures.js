// What the usage page works out from rows of a day and an adapter.

import { compact, count, duration, percent } from "../../lib/format.js";

/**
 * @typedef {object} Measure
 * @property {string} title
 * @property {(rows: UsageRow[]) => number | null} of Null where there is nothing to average.
 * @property {(value: number) => string} format
 * @property {(value: number) => string} [tick] For the axis, where `format` is too long.
 * @property {boolean} [adds] Whether the adapters' values add up, and so can be stacked.
 */

/** @typedef {Exclude<keyof UsageRow, "day" | "base_model" | "adapter">} Counter */

/**
 * @param {UsageRow[]} rows
 * @param {Counter} counter
 */
const sum = (rows, counter) => rows.reduce((total, row) => total + row[counter], 0);

/**
 * A mean over the replies that ended. Cancelled and failed ones have no times.
 * @param {Counter} counter
 * @returns {Measure["of"]}
 */
const perReply = (counter) => (rows) => {
  const replies =
    sum(rows, "finished_stop") + sum(rows, "finished_length") + sum(rows, "finished_tool_calls");
  return replies ? sum(rows, counter) / replies : null;
};

const total = { format: count, tick: compact, adds: true };

/** @type {Measure[]} */
export const MEASURES = [
  { title: "Requests", of: (rows) => sum(rows, "requests"), ...total },
  { title: "Tokens", of: (rows) => sum(rows, "total_tokens"), ...total },
  { title: "Cut by length", of: perReply("finished_length"), format: percent },
  { title: "Mean time to first token", of: perReply("first_token_seconds"), format: duration },
  { title: "Mean time to last token", of: perReply("last_token_seconds"), format: duration },
];

/**
 * @param {Measure} measure
 * @param {number | null | undefined} value
 */
export const shown = (measure, value) => (value == null ? "–" : measure.format(value));

/** @typedef {{name: string, rows: UsageRow[]}} Group */

/**
 * The busiest first.
 * @param {UsageRow[]} rows
 * @returns {Group[]}
 */
export const byAdapter = (rows) =>
  [...Map.groupBy(rows, (row) => row.adapter ?? row.base_model)]
    .map(([name, own]) => ({ name, rows: own }))
    .sort((a, b) => sum(b.rows, "requests") - sum(a.rows, "requests"));
