// For operators: how a change has done beside what it would replace.

import { fill, h } from "./dom.js";
import { words } from "./experiments-words.js";
import { filterField } from "./figures.js";
import { header } from "./parts.js";
import { rolloutsSection } from "./rollouts.js";
import { shadowsSection, versionsSection } from "./shadows.js";
import { lastDays } from "./usage-chart.js";
import { t } from "./words.js";

/** Each takes `{me, query, signal}` and gives an element. `query` has the chosen `tenant` and `since`. */
const SECTIONS = [versionsSection, rolloutsSection, shadowsSection];

export function experimentsView({ me, signal }) {
  const days = h("select", [7, 30, 90].map((count) => h("option", { value: count, selected: count === 30 }, words.lastDays(count))));
  const [tenant, content] = [h("input", { value: me.tenant, maxlength: 256, autocomplete: "off" }), h("div.stack")];
  let leaving;

  function show() {
    leaving?.abort();
    leaving = new AbortController();
    const query = { tenant: tenant.value.trim() || me.tenant, since: lastDays(Number(days.value))[0] };
    fill(content, SECTIONS.map((section) => section({ me, query, signal: AbortSignal.any([signal, leaving.signal]) })));
  }

  const choices = h("div.usage-choices", { onchange: show }, filterField(words.period, days), filterField(words.tenant, tenant));
  show();
  return h("div.page", header(t.experiments), h("div.column.stack", choices, content));
}
