// The caller's tools. The gateway searches and cuts the list, so a catalog of any size costs the page the same.

import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { exact } from "./exact.js";
import { stringify } from "./json.js";
import { badge, problemBox } from "./parts.js";
import { t } from "./words.js";

const PAGE = 50;
const TYPING_PAUSE_MS = 150;

/** Of what a model is shown. */
export function promptSize({ name, description, inputSchema }) {
  const bytes = new Blob([stringify({ name, description, inputSchema })]).size;
  return bytes < 1000 ? `${bytes} B` : `${(bytes / 1000).toFixed(1)} kB`;
}

export const toolRoute = (tool) => [tool.method, tool.path].filter(Boolean).join(" ");

/** A long name wraps between its words. */
export const toolName = ({ name }) => h("code", name.split(/(?<=_)/).map((part) => [part, h("wbr")]));

export function toolList() {
  const search = h("input", { type: "search", placeholder: t.searchTools, "aria-label": t.searchTools });
  const [rows, more] = [h("div.rows"), h("div.more", { role: "status" })];
  const box = h("div.card.tool-list", rows, more);
  let latest, pause, chosen;
  let scrolled = 0;

  const row = (tool) =>
    h(
      "a.row",
      { href: `#/tools/${encodeURIComponent(tool.name)}`, "data-name": tool.name },
      h("span.grow", toolName(tool), h("span.muted.small.title", exact(toolRoute(tool)))),
      h("span.tool-facts", tool.effect === "write" && badge("write"), h("span.muted.small", promptSize(tool))),
    );

  function mark(name) {
    chosen = name;
    for (const each of rows.children) each.ariaCurrent = each.dataset.name === chosen;
  }

  async function show(limit) {
    latest?.abort();
    const { signal } = (latest = new AbortController());
    try {
      const query = new URLSearchParams({ q: search.value, limit: limit + 1 });
      const { tools } = await request(`v1/tools?${query}`, { signal });
      fill(rows, tools.slice(0, limit).map(row));
      mark(chosen);
      if (limit > PAGE) rows.children[limit - PAGE]?.focus();
      else box.scrollTop = 0;
      const moreButton = tools.length > limit && h("button", { onclick: () => show(limit + PAGE) }, t.showMore);
      fill(more, moreButton, !tools.length && h("p.muted", t.noTools));
    } catch (error) {
      if (signal.aborted) return;
      fill(more, problemBox(error.message, h("button", { onclick: () => show(limit) }, t.retry)));
      more.scrollIntoView({ block: "nearest" });
    }
  }

  /** A narrow page hides the list while a tool is open, and a hidden box may forget where it was. */
  function resume() {
    box.scrollTop = scrolled;
    (rows.querySelector("[aria-current=true]") ?? search).focus({ preventScroll: true });
  }

  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const stops = [search, ...rows.children];
    if (!step || event.isComposing || !stops.includes(event.target)) return;
    event.preventDefault();
    stops[stops.indexOf(event.target) + step]?.focus();
  }

  box.addEventListener("scroll", () => box.offsetParent && (scrolled = box.scrollTop));
  box.addEventListener("click", () => (scrolled = box.scrollTop));
  search.addEventListener("input", () => {
    clearTimeout(pause);
    pause = setTimeout(show, TYPING_PAUSE_MS, PAGE);
  });
  show(PAGE);
  return { element: h("div.tool-finder", { onkeydown }, search, box), mark, resume };
}
