// Shows the page that the address names, as in `#/adapters/support/profile?…`.

import { fill, h } from "./lib/dom.js";
import { explain } from "./lib/format.js";
import { hasStatus } from "./lib/http.js";
import { SECTIONS } from "./routes.js";
import { button, linkButton } from "./ui/buttons.js";
import { empty, header } from "./ui/layout.js";
import { shell } from "./ui/shell.js";

/** @typedef {import("./routes.js").Section} Section */

/** The page on show. */
let visit = new AbortController();
let isUnsaved = () => false;
const mayLeave = () => !isUnsaved() || confirm("Leave without saving your changes?");

/**
 * Draws the signed-in console.
 * @returns {() => void} Takes it down.
 */
export function startRouter() {
  const running = new AbortController();
  const { signal } = running;
  const frame = shell(SECTIONS, () => show(frame), mayLeave);
  fill(document.body, frame.element);
  addEventListener("beforeunload", (event) => isUnsaved() && event.preventDefault(), { signal });
  addEventListener(
    "hashchange",
    ({ oldURL }) => {
      if (mayLeave()) show(frame);
      else history.replaceState(null, "", oldURL);
    },
    { signal },
  );
  show(frame);
  return () => {
    running.abort();
    visit.abort();
  };
}

/** @returns {{section: Section, page: Section["pages"][string], name: string, query?: string}} */
function locate() {
  const [, route = "", query] = /^#\/([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const [id, name = "", ...rest] = route.split("/");
  const offered = SECTIONS.filter((section) => section.isOffered());
  const section = offered.find((it) => it.id === id);
  const page = section?.pages[name && ["*", ...rest].join("/")];
  if (section && page) return { section, page, name, query };
  history.replaceState(null, "", `#/${offered[0]?.id}`);
  return locate();
}

/** @param {ReturnType<typeof shell>} frame */
async function show(frame, isRefresh = false) {
  visit.abort();
  visit = new AbortController();
  isUnsaved = () => false;
  const { signal } = visit;
  const { main } = frame;
  const { section, page, name, query } = locate();
  const refresh = async () => (signal.aborted ? undefined : show(frame, true));
  if (!isRefresh) for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  frame.update(section);
  main.ariaBusy = "true";

  let content;
  try {
    content = await page({
      name: decodeURIComponent(name),
      query: new URLSearchParams(query),
      signal,
      refresh,
      guard: (holds) => (isUnsaved = () => !signal.aborted && holds()),
    });
  } catch (error) {
    const [title, way] =
      name && hasStatus(error, 404)
        ? ["Not found", linkButton(`Back to ${section.title}`, `#/${section.id}`)]
        : ["This page cannot be shown", button("Try again", refresh)];
    content = [header(section.title), empty("warning", title, explain(error), way)];
  }
  if (signal.aborted) return;

  const focused = main.contains(document.activeElement) ? document.activeElement : null;
  fill(main, h("div", `page ${section.id}`, content));
  main.ariaBusy = "false";
  const heading = main.querySelector("h1");
  document.title = `${heading?.textContent} · Loraloom`;
  if (!isRefresh) scrollTo(0, 0);
  // Someone on a keyboard keeps their place through a refresh, and starts a new page at its top.
  if (document.activeElement === document.body || !isRefresh) {
    const twin = [...main.querySelectorAll("button, select")].find(
      (control) => isRefresh && focused && labelOf(control) === labelOf(focused),
    );
    const target = twin ?? main.querySelector("[autofocus]") ?? heading;
    if (target instanceof HTMLElement) target.focus({ preventScroll: true });
  }
}

/** @param {Element} control */
const labelOf = (control) => control.ariaLabel ?? control.textContent;
