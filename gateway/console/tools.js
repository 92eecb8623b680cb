// The caller's tools. The gateway searches and cuts the list, so a catalog of any size costs the page the same.

import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { exact, preview } from "./exact.js";
import { stringify } from "./json.js";
import { badge, empty, folded, header, problemBox } from "./parts.js";
import { tryForm } from "./try-tool.js";
import { t } from "./words.js";

const PAGE = 50;
const TYPING_PAUSE_MS = 150;

/** Of what a model is shown. */
function size({ name, description, inputSchema }) {
  const bytes = new Blob([stringify({ name, description, inputSchema })]).size;
  return bytes < 1000 ? `${bytes} B` : `${(bytes / 1000).toFixed(1)} kB`;
}

const address = (tool) => exact([tool.method, tool.path].filter(Boolean).join(" "));

const toolDetails = (tool, me, state) => [
  h("div.title-line", h("h2", { tabindex: -1 }, h("code", tool.name)), badge(tool.effect)),
  h("p.muted.small", h("code", address(tool)), ` · ${tool.service} · ${t.sizeForModel(size(tool))}`),
  h("p.said", exact(tool.description)),
  folded(t.schema, () => preview(tool.inputSchema)),
  me.directCalls ? tryForm(tool, state) : h("p.muted", t.noDirectCalls),
];

export function toolsView({ me, state }) {
  const search = h("input", { type: "search", placeholder: t.searchTools, "aria-label": t.searchTools });
  const [list, more] = [h("div.card.rows.tool-list"), h("div.more", { role: "status" })];
  const details = h("section.card.stack.tool", empty("tools", t.pickTool, h("p", t.pickToolHint)));
  let latest, pause, chosen;

  function choose(tool, button) {
    chosen = tool.name;
    for (const each of list.children) each.ariaCurrent = each === button;
    fill(details, toolDetails(tool, me, state)).querySelector("h2").focus();
  }

  const row = (tool) =>
    h(
      "button.row",
      { "aria-current": String(tool.name === chosen), onclick: (event) => choose(tool, event.currentTarget) },
      h("span.grow", h("code.title", tool.name), h("span.muted.small.title", address(tool))),
      tool.effect === "write" && badge("write"),
      h("span.muted.small", size(tool)),
    );

  async function show(limit) {
    latest?.abort();
    const { signal } = (latest = new AbortController());
    try {
      const query = new URLSearchParams({ q: search.value, limit: limit + 1 });
      const { tools } = await request(`v1/tools?${query}`, { signal });
      fill(list, tools.slice(0, limit).map(row));
      if (limit > PAGE) list.children[limit - PAGE]?.focus();
      const moreButton = tools.length > limit && h("button", { onclick: () => show(limit + PAGE) }, t.showMore);
      fill(more, moreButton, !tools.length && h("p.muted", t.noTools));
    } catch (error) {
      if (!signal.aborted) fill(more, problemBox(error.message));
    }
  }

  search.addEventListener("input", () => {
    clearTimeout(pause);
    pause = setTimeout(show, TYPING_PAUSE_MS, PAGE);
  });
  show(PAGE);
  return h("div.page", header(t.tools), h("div.split", h("div.stack", search, list, more), details));
}
