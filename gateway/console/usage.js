// What models were used for and what it cost, and how the budgets stand.

import { request } from "./api.js";
import { h } from "./dom.js";
import { exact } from "./exact.js";
import { count, figure, filterField, table } from "./figures.js";
import { empty, header, moment } from "./parts.js";
import { refreshing } from "./refreshing.js";
import { chart, dayName, lastDays } from "./usage-chart.js";
import { words } from "./usage-words.js";
import { locale, t } from "./words.js";

const MOST_ROWS = 50;
const money = (value) => {
  const digits = Number(value) < 1 ? 6 : 2;
  return Number(value).toLocaleString(locale, { minimumFractionDigits: 2, maximumFractionDigits: digits });
};
const MEASURES = {
  tokens: [(row) => row.inputTokens + row.outputTokens, count],
  cost: [(row) => Number(row.cost), money],
  calls: [(row) => row.calls, count],
};
const COLUMNS = { cost: money, calls: count, inputTokens: count, cachedInputTokens: count, outputTokens: count };

const nameOf = ({ key, group, tenant }, me) => [
  group ? h("em", words.groups[key]) : exact(key),
  tenant && tenant !== me.tenant && h("span.muted.small", " · ", exact(tenant)),
];

function usageTable(title, first, rows, name) {
  const cells = (row) => Object.entries(COLUMNS).map(([key, format]) => format(row[key]));
  return table(title, [first, ...Object.keys(COLUMNS).map((key) => words[key])], rows.map((row) => [name(row), ...cells(row)]));
}

function budget(standing, me) {
  const gauge = (kind, format) => {
    if (!standing[kind]) return null;
    const [used, limit] = [Number(standing[kind].used), Number(standing[kind].limit)];
    const text = words.usedOf(words[kind], format(used), format(limit));
    return h("div", h("progress", { value: Math.min(used, limit), max: limit, "aria-label": text }), h("div.small", text));
  };
  const state = standing.spent ? h("span.badge.bad", words.spent) : h("span.badge.good", words.available);
  return h(
    `div.budget${standing.spent ? ".spent" : ""}`,
    h("div.title-line", h("div", h("span.muted", words.by[standing.of], " "), nameOf(standing, me)), state),
    gauge("tokens", count),
    gauge("cost", money),
    h("div.muted.small", words.renews(moment(standing.renewsAt))),
  );
}

const section = (key, title, ...content) => h("section.card.service.stack", { "data-key": key }, h("h2", title), content);

function report({ usage, more, total, days, budgets, chosen }, me) {
  const standings = budgets.length > 0 && section("budgets", words.budgets, h("div.budgets", budgets.map((each) => budget(each, me))));
  if (!total.calls) return [empty("usage", words.none), standings];
  const [measure, format] = MEASURES[chosen.measure];
  const byDay = new Map(days.map((row) => [row.day, measure(row)]));
  const points = lastDays(chosen.days).map((day) => [day, byDay.get(day) ?? 0]);
  const [title, grouped] = [words.byDay(words[chosen.measure]), words.grouped(words.by[chosen.by])];
  const figures = Object.entries(COLUMNS).map(([key, format]) => figure(words[key], format(total[key])));
  const note = (text) => h("p.muted.small", text);
  return [
    section(
      "days",
      title,
      h("div.figures", figures),
      chart(title, points, format),
      h("details", h("summary", words.asTable), usageTable(title, words.day, days, (row) => dayName(row.day))),
      total.estimatedCalls > 0 && note(words.estimated(count(total.estimatedCalls))),
      total.unpricedCalls > 0 && note(words.unpriced(count(total.unpricedCalls))),
    ),
    section("groups", grouped, usageTable(grouped, words.by[chosen.by], usage, (row) => nameOf(row, me)), more && note(words.more(MOST_ROWS))),
    standings,
  ];
}

export function usageView({ me, signal }) {
  const choices = { purpose: "answer", days: 30, measure: "tokens", by: me.operator ? "user" : "agent" };

  async function load(signal) {
    const chosen = { ...choices, days: Number(choices.days) };
    const query = new URLSearchParams({ purpose: chosen.purpose, by: chosen.by, since: lastDays(chosen.days)[0], limit: MOST_ROWS });
    if (chosen.tenant) query.set("tenant", chosen.tenant);
    return { ...(await request(`v1/usage?${query}`, { signal })), chosen };
  }

  const { element, refresh } = refreshing(load, (data) => report(data, me), signal);
  const choose = (name) => (event) => ((choices[name] = event.target.value.trim()), refresh());
  function choice(name, values, word) {
    const options = values.map((value) => h("option", { value, selected: value === choices[name] }, word(value)));
    return filterField(words.choose[name], h("select", { onchange: choose(name) }, options));
  }
  const controls = h(
    "div.usage-choices",
    choice("days", [7, 30, 90], words.lastDays),
    choice("measure", Object.keys(MEASURES), (name) => words[name]),
    choice("by", me.operator ? ["user", "tenant", "agent", "model"] : ["agent", "model"], (name) => words.by[name]),
    me.operator && choice("purpose", ["answer", "shadow"], (name) => words.purposes[name]),
    me.operator && filterField(words.by.tenant, h("input", { onchange: choose("tenant"), placeholder: words.allTenants })),
  );
  return h("div.page", header(t.usage), h("div.column.stack", controls, element));
}
