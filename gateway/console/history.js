// The list of past conversations, and its search.

import { request } from "./api.js";
import { timelineView } from "./chat-views.js";
import { h } from "./dom.js";
import { exact } from "./exact.js";
import { when } from "./figures.js";
import { badge, empty, header } from "./parts.js";
import { refreshing } from "./refreshing.js";
import { t } from "./words.js";

const PAGE = 50;
const LARGEST_PAGE = 200;
const TYPING_PAUSE_MS = 200;

// A search outlives a look at one of its results, but not the sign-in.
const searches = new WeakMap();

function row({ id, userId, title, excerpt, agent, state, updatedAt }, me) {
  const href = `#/history/${encodeURIComponent(id)}/${encodeURIComponent(userId)}`;
  return h(
    "a.row.past",
    { href, "data-key": href },
    h("div.past-title", { dir: "auto" }, title || id),
    excerpt && h("div.past-excerpt.small", { dir: "auto" }, excerpt),
    h(
      "div.past-facts.muted.small",
      userId !== me.user && h("span.past-user", exact(t.ofUser(userId))),
      h("span", agent),
      when(updatedAt),
    ),
    state !== "idle" && badge(["failed", "awaiting_approval"].includes(state) ? state : "running"),
  );
}

async function newest(q, count, signal) {
  const found = [];
  for (let before; ; ) {
    const limit = Math.min(count - found.length, LARGEST_PAGE);
    const query = new URLSearchParams({ limit, ...(q && { q }), ...(before && { before }) });
    const { conversations, searchedUntil } = await request(`v1/conversations?${query}`, { signal });
    found.push(...conversations);
    if ((conversations.length < limit && !searchedUntil) || found.length === count) return found;
    before = searchedUntil ?? found.at(-1).updatedAt;
  }
}

function listView({ me, signal }) {
  const label = t.searchHistory;
  const search = h("input", { type: "search", maxlength: 200, placeholder: label, "aria-label": label });
  const tally = h("div.muted.small", { role: "status" });
  let [wanted, pause] = [PAGE];
  search.value = searches.get(me) ?? "";

  async function load(signal) {
    const [q, count] = [search.value.trim(), wanted];
    const found = await newest(q, count + 1, signal);
    return { q, conversations: found.slice(0, count), more: found.length > count };
  }

  function draw({ q, conversations, more }) {
    const told = q ? t.matchCount(conversations.length, more) : "";
    if (tally.textContent !== told) tally.textContent = told;
    if (!conversations.length) {
      return empty("history", q ? t.noMatch : t.noHistory, h("p", q ? t.noMatchHint : t.noHistoryHint));
    }
    const rows = h("div.card.rows", conversations.map((each) => row(each, me)));
    return [rows, more && h("div.more", h("button", { onclick: showMore }, t.showMore))];
  }

  async function showMore() {
    const shown = element.querySelectorAll(".row").length;
    wanted = shown + PAGE;
    await refresh();
    element.querySelectorAll(".row")[shown]?.focus();
  }

  const { element, refresh } = refreshing(load, draw, signal);
  search.addEventListener("input", () => {
    searches.set(me, search.value);
    wanted = PAGE;
    clearTimeout(pause);
    pause = setTimeout(refresh, TYPING_PAUSE_MS);
  });
  return h("div.page", header(t.history), h("div.column.stack", h("div.search-line", search, tally), element));
}

export const historyView = (visit) => (visit.id ? timelineView(visit) : listView(visit));
