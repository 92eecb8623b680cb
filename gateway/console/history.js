// Past conversations, each as a timeline of steps.

import { conversationPath, request } from "./api.js";
import { Conversation } from "./conversation.js";
import { fill, h } from "./dom.js";
import { badge, empty, header, loadInto, moment, problemBox } from "./parts.js";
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

function timelineView({ me, id, signal }) {
  const conversation = new Conversation(id, { timeline: true, signal });
  const [status, resume] = [h("div"), h("span")];
  loadInto(status, () => conversation.load());
  // With no `auth`, everyone's conversations are listed, but a message can only join one's own.
  request(`${conversationPath(id)}?${new URLSearchParams({ userId: me.user })}`).then(
    ({ agent }) => agent && fill(resume, h("a.button", { href: `#/chat/${encodeURIComponent(id)}` }, t.resume)),
    () => {},
  );
  async function remove() {
    if (!confirm(t.confirmDelete)) return;
    try {
      await request(conversationPath(id), { method: "DELETE" });
      location.hash = "#/history";
    } catch (error) {
      fill(status, problemBox(error.message));
    }
  }
  const head = header(t.timeline, resume, h("button", { onclick: remove }, t.delete));
  return h("div.page", head, h("div.column", status, conversation.transcript.element));
}

export const historyView = (visit) => (visit.id ? timelineView(visit) : listView());
