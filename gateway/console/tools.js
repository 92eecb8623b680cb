// The Tools view: the list, and the tool that the address names.

import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { exact, preview } from "./exact.js";
import { description } from "./form-parts.js";
import { badge, empty, folded, header, problemBox } from "./parts.js";
import { same } from "./schema-shapes.js";
import { promptSize, toolList, toolName, toolRoute } from "./tool-list.js";
import { tryForm } from "./try-tool.js";
import { t } from "./words.js";

const toolDetails = (tool, me, state, signal) =>
  h(
    "section.card.stack.tool",
    h("div.title-line", h("h2", { tabindex: -1 }, toolName(tool)), badge(tool.effect)),
    h("p.muted.small", h("code", exact(toolRoute(tool))), ` · ${tool.service} · ${t.sizeForModel(promptSize(tool))}`),
    tool.description !== toolRoute(tool) && description(tool.description, tool.name),
    folded(t.schema, () => preview(tool.inputSchema)),
    me.directCalls ? tryForm(tool, state, signal) : h("p.muted", t.noDirectCalls),
  );

export function toolsView({ me, state, id, signal }) {
  const [list, details] = [toolList(), h("div")];
  const pane = h("div.tool-pane", h("a.back", { href: "#/tools" }, t.allTools), details);
  const view = h("div.tools", header(t.tools), h("div.split", list.element, pane));
  // Looking up an id with one tool must not empty the form of another.
  const opened = new Map();
  let latest;

  async function load(name) {
    try {
      const tool = await request(`v1/tools/${encodeURIComponent(name)}`, { signal });
      if (!same(opened.get(name)?.tool, tool)) opened.set(name, { tool, element: toolDetails(tool, me, state, signal) });
      return opened.get(name).element;
    } catch (error) {
      if (error.status === 404) return problemBox(t.noSuchTool);
      return problemBox(error.message, h("button", { onclick: () => show(name) }, t.retry));
    }
  }

  async function show(name) {
    const turn = (latest = {});
    document.title = `${t.tools} · Toolway`;
    view.classList.toggle("chosen", Boolean(name));
    if (!name && view.isConnected) list.resume();
    list.mark(name);
    if (!name) return fill(details, h("div.card", empty("tools", t.pickTool, h("p", t.pickToolHint))));
    // The last tool's Run button must not stand under this one's address.
    fill(details, h("div.card.tool.muted", t.status.loading));
    const element = await load(name);
    if (turn !== latest || signal.aborted) return;
    if (opened.has(name)) document.title = `${name} · ${t.tools} · Toolway`;
    fill(details, element);
    pane.scrollTop = 0;
    element.querySelector("h2")?.focus({ preventScroll: true });
  }

  show(id);
  return Object.assign(view, { showId: show });
}
