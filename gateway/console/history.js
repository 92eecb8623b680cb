// Past conversations, each as a timeline of steps.

import { request } from "./api.js";
import { timelineView } from "./chat-views.js";
import { fill, h } from "./dom.js";
import { badge, empty, header, loadInto, moment } from "./parts.js";
import { t } from "./words.js";

const PAGE = 50;

const row = ({ id, title, agent, state, updatedAt }) =>
  h(
    "a.row",
    { href: `#/history/${encodeURIComponent(id)}` },
    h("div.grow", h("div.title", { dir: "auto" }, title || id), h("div.muted.small", agent ?? t.directCall)),
    state !== "idle" && badge(["failed", "awaiting_approval"].includes(state) ? state : "running"),
    h("time.muted.small", moment(updatedAt)),
  );

function listView() {
  const [list, more] = [h("div.card.rows"), h("div.more")];
  async function nextPage(before) {
    const query = new URLSearchParams({ limit: PAGE, ...(before && { before }) });
    const { conversations } = await request(`v1/conversations?${query}`);
    const rows = conversations.map(row);
    list.append(...rows);
    if (before) rows[0]?.focus();
    if (!list.childElementCount) return empty("history", t.noHistory, h("p", t.noHistoryHint));
    const onclick = () => loadInto(fill(more), () => nextPage(conversations.at(-1).updatedAt));
    return conversations.length === PAGE && h("button", { onclick }, t.showMore);
  }
  loadInto(more, nextPage);
  return h("div.page", header(t.history), h("div.column", list, more));
}

export const historyView = (visit) => (visit.id ? timelineView(visit) : listView());
