import { call, respond } from "../../lib/admin.js";
import { h } from "../../lib/dom.js";
import { tenant } from "../../lib/session.js";
import { button, linkButton } from "../../ui/buttons.js";
import { select } from "../../ui/fields.js";
import { card, empty, header, tableOf, tiles } from "../../ui/layout.js";
import { chartCard } from "./chart.js";
import { byAdapter, MEASURES, shown } from "./measures.js";

/** @typedef {import("./measures.js").Group} Group */

const SPANS = ["7", "30", "90", "365"];
const DAY_MS = 86400_000;
/** As many as have colours. */
const MAX_SERIES = 6;

/** @param {View} view */
export async function usagePage(view) {
  const span = SPANS.find((it) => it === view.query.get("days")) ?? "30";
  const days = lastDays(Number(span));
  const route = `~/usage?from=${days[0]}&to=${days.at(-1)}`;
  const everyone = byAdapter((await call("GET", route)).data);
  const only = everyone.find(({ name }) => name === view.query.get("adapter"));
  const groups = only ? [only] : everyone;

  const period = select(
    SPANS.map((it) => [it, `Last ${it} days`]),
    { value: span, ariaLabel: "Period" },
  );
  const adapter = select([["", "All adapters"], ...everyone.map(({ name }) => name)], {
    value: only?.name ?? "",
    ariaLabel: "Adapter",
  });
  period.onchange = adapter.onchange = () => {
    const query = new URLSearchParams({ days: period.value, adapter: adapter.value });
    history.replaceState(null, "", `#/usage?${query}`);
    view.refresh();
  };
  const download = button("Download CSV", () => save(`${route}&format=csv`));
  const top = header("Usage", {
    about: "By UTC day. Replies cut by length often lack a stop.",
    actions: groups.length ? [adapter, period, download] : period,
  });
  if (!groups.length) {
    const text = "Requests, latency and cut replies show here as soon as a model is called.";
    const start = linkButton("Open the playground", "#/playground", { kind: "primary" });
    return [top, empty("usage", "No requests in this period", text, start)];
  }

  const rows = groups.flatMap((group) => group.rows);
  const series = fitted(groups);
  const legend = series.map(({ name }, index) => h("li", `series-${index}`, name));
  /** @type {[string, (group: Group) => Child][]} */
  const columns = MEASURES.map((it) => [it.title, (group) => shown(it, it.of(group.rows))]);
  const charts = MEASURES.map((measure) => chartCard(measure, series, days, view.signal));
  return [
    top,
    h("div", "card", tiles(MEASURES.map((it) => [it.title, shown(it, it.of(rows))]))),
    h("ul", { className: "legend", ariaLabel: "Colours" }, legend),
    h("div", "charts", charts),
    card(
      "By adapter",
      tableOf(groups, [["Adapter", ({ name }) => h("strong", "name", name)], ...columns]),
    ),
  ];
}

/** @param {number} length */
const lastDays = (length) =>
  Array.from({ length }, (_, index) =>
    new Date(Date.now() - (length - 1 - index) * DAY_MS).toISOString().slice(0, 10),
  );

/**
 * Folds the quietest adapters into one series, where there are more than colours.
 * @param {Group[]} groups
 */
function fitted(groups) {
  if (groups.length <= MAX_SERIES) return groups;
  const rest = groups.slice(MAX_SERIES - 1);
  const others = { name: `${rest.length} others`, rows: rest.flatMap((group) => group.rows) };
  return [...groups.slice(0, MAX_SERIES - 1), others];
}

/**
 * A plain link could not send the key.
 * @param {string} route
 */
async function save(route) {
  const href = URL.createObjectURL(await (await respond("GET", route)).blob());
  h("a", { href, download: `usage-${tenant()}.csv` }).click();
  URL.revokeObjectURL(href);
}
