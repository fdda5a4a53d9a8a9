// Numbers, times and stop strings, as people read them.

const compactNumber = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumFractionDigits: 1,
});
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => value.toLocaleString("en");

/** @param {number} value */
export const compact = (value) => compactNumber.format(value);

/** @param {number} share From 0 to 1. */
export const percent = (share) => `${threeDigits.format(share * 100)}%`;

/** @param {number} seconds */
export const duration = (seconds) =>
  seconds < 1 ? `${threeDigits.format(seconds * 1000)} ms` : `${threeDigits.format(seconds)} s`;

/**
 * @param {number} value
 * @param {string} noun
 */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${threeDigits.format(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} unixSeconds */
export const moment = (unixSeconds) =>
  new Date(unixSeconds * 1000).toLocaleString(undefined, {
    dateStyle: "medium",
    timeStyle: "short",
  });

/** @type {[plain: string, escaped: string][]} */
const ESCAPES = [
  ["\\", "\\\\"],
  ["\n", "\\n"],
  ["\r", "\\r"],
  ["\t", "\\t"],
];
const escapes = new Map(ESCAPES);
const plains = new Map(ESCAPES.map(([plain, escaped]) => [escaped, plain]));

/**
 * On one line, so that a newline in a stop can be seen and typed.
 * @param {string} text
 */
export const withEscapes = (text) => text.replace(/[\\\n\r\t]/g, (it) => escapes.get(it) ?? it);

/** @param {string} text */
export const withoutEscapes = (text) => text.replace(/\\./g, (it) => plains.get(it) ?? it);

/** @param {unknown} error */
export function explain(error) {
  const message = error instanceof Error ? error.message : `${error}`;
  return message.charAt(0).toUpperCase() + message.slice(1);
}
