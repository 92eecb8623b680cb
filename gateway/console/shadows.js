// The totals of prompt versions and of shadows, and each shadow's answer beside the real one.

import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { exact } from "./exact.js";
import { words } from "./experiments-words.js";
import { count, figure, NONE, percent, table } from "./figures.js";
import { stringify } from "./json.js";
import { badge, duration, loadInto, moment, problemBox } from "./parts.js";
import { refreshing } from "./refreshing.js";

const part = (some, all) => (all ? `${percent(some / all)} (${count(some)}/${count(all)})` : NONE);
const ANSWERS = {
  completion: (row) => part(row.completed, row.messages),
  tokens: (row) => (row.messages ? count((row.inputTokens + row.outputTokens) / row.messages) : NONE),
  time: (row) => (row.messages ? duration(Math.round(row.durationMs / row.messages)) : NONE),
};
const VERSIONS = {
  ...ANSWERS,
  agreement: (row) => part(row.agreed, row.compared),
  liked: (row) => part(row.good, row.good + row.bad),
};

export const get = (path, query, signal) => request(`${path}?${new URLSearchParams(query)}`, { signal });
export const card = (title, ...content) => h("section.card.service.stack", h("h2", title), content);
export const named = (agent, detail) => [exact(agent), detail && h("span.muted", " · ", exact(detail))];

/** `columns` has a function for each column, and each row is a name and the totals that those functions read. */
export function totalsTable(title, columns, rows, labels = ["agent", ...Object.keys(columns)].map((key) => words[key])) {
  return table(title, labels, rows.map(([name, totals]) => [name, ...Object.values(columns).map((cell) => cell(totals))]));
}

export function versionsSection({ query, signal }) {
  const rows = (totals) => totals.map((row) => [named(row.agent, row.promptVersion), row]);
  const draw = ({ totals }) => (totals.length ? totalsTable(words.versions, VERSIONS, rows(totals)) : h("p.muted", words.noMessages));
  return card(words.versions, refreshing((signal) => get("v1/feedback", query, signal), draw, signal).element);
}

function pair({ agent, candidate, share, compared, agreed, real, shadow, ratings, dropped }) {
  const title = `${agent} → ${candidate}`;
  const drops = Object.entries(dropped).filter(([, amount]) => amount);
  return h(
    "div.pair.stack",
    { "data-key": title },
    h("h3", exact(title)),
    h(
      "div.figures",
      figure(words.share, percent(Number(share))),
      figure(words.agreement, part(agreed, compared)),
      Object.entries(ratings).map(([name, amount]) => figure(words.ratings[name], count(amount))),
    ),
    totalsTable(title, ANSWERS, [[named(words.real, agent), real], [named(words.shadow, candidate), shadow]]),
    drops.length > 0 && h("p.muted.small", words.dropped(drops.map(([why, amount]) => `${words.drops[why]} ${count(amount)}`))),
  );
}

function side(title, { agent, promptVersion, answer, ending, completed, calls, callCount, inputTokens, outputTokens, durationMs }) {
  const call = ({ name, arguments: given, outcome, source }) =>
    h(
      "li",
      h("code", exact(name)),
      " ",
      source === "simulated" ? h("span.badge.plain", words.sources.simulated) : [badge(outcome), source && h("span.muted", " ", words.sources[source])],
      h("div", h("code.muted", exact(stringify(given)))),
    );
  return h(
    "div.side.stack",
    h("div.title-line", h("strong", title), h(`span.badge.${completed ? "good" : "bad"}`, words.endings[ending] ?? ending)),
    h("div.muted.small", named(agent, promptVersion), ` · ${words.tokenCount(count(inputTokens + outputTokens))} · ${duration(durationMs)}`),
    answer && h("p.said", exact(answer)),
    calls.length > 0 && h("ol.small", calls.map(call)),
    callCount > calls.length && h("p.muted.small", words.moreCalls(count(callCount - calls.length))),
  );
}

function comparison({ id, at, message, agrees, rating, real, shadow }, onRated) {
  const trouble = h("div");
  async function rate(chosen) {
    try {
      await request(`v1/shadows/comparisons/${id}/rating`, { body: stringify({ rating: chosen }) });
      for (const button of buttons) button.ariaPressed = String(button.value === chosen);
      fill(trouble);
      onRated();
    } catch (error) {
      fill(trouble, problemBox(error.message));
    }
  }
  const button = ([value, label]) => h("button", { value, "aria-pressed": String(value === rating), onclick: () => rate(value) }, label);
  const verdict = !agrees ? ["warn", words.differ] : real.callCount + shadow.callCount ? ["good", words.agree] : ["plain", words.noCalls];
  const buttons = Object.entries(words.ratings).map(button);
  return h(
    "article.comparison.stack",
    h("div.title-line", h("span.muted.small", moment(at)), h(`span.badge.${verdict[0]}`, verdict[1])),
    h("p.said", h("strong", exact(message))),
    h("div.sides", side(words.real, real), side(words.shadow, shadow)),
    h("div.ratings", { role: "group", "aria-label": words.rate }, buttons),
    trouble,
  );
}

/** The list stands still while it is read, so that no rating lands on the wrong answer. */
function comparisons(query, signal, onRated) {
  const only = h("select", Object.entries(words.only).map(([value, label]) => h("option", { value }, label)));
  const list = h("div");
  function page(after) {
    const element = h("div.stack", { tabindex: -1 });
    loadInto(element, async () => {
      const found = await get("v1/shadows/comparisons", { ...query, only: only.value, ...(after && { after }) }, signal);
      const more = ({ target }) => {
        const older = page(found.next);
        target.replaceWith(older);
        older.focus();
      };
      const shown = found.comparisons.map((each) => comparison(each, onRated));
      return [shown.length ? shown : h("p.muted", words.noComparisons), found.next && h("button", { onclick: more }, words.older)];
    });
    return element;
  }
  const show = () => fill(list, page());
  const choices = h("div.ratings", h("label.field", { onchange: show }, h("span.label", words.show), only), h("button", { onclick: show }, words.reload));
  return card(words.comparisons, choices, show());
}

export function shadowsSection({ query, signal }) {
  const draw = ({ shadows }) => (shadows.length ? [shadows.map(pair), h("p.muted.small", words.definitions)] : h("p.muted", words.noShadows));
  const { element, refresh } = refreshing((signal) => get("v1/shadows", query, signal), draw, signal);
  return h("div.stack", card(words.shadows, element), comparisons(query, signal, refresh));
}
