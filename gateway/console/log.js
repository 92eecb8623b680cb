// For operators: the audit records and the rest of the execution log, with filters, common failures and export.

import { ApiError, client, request } from "./api.js";
import { fill, h } from "./dom.js";
import { exact, preview } from "./exact.js";
import { count, filterField } from "./figures.js";
import { saveAs } from "./files.js";
import { words } from "./log-words.js";
import { badge, duration, empty, folded, header, labelled, problemBox } from "./parts.js";
import { locale, t } from "./words.js";

const OUTCOMES = ["done", "accepted", "failed", "unknown", "invalid", "refused", "approved", "denied", "withdrawn", "expired"];
const FACTS = ["tenant", "credential", "key", "agent", "door", "decidedVia", "reason", "status", "durationMs", "seq"];
const IDS = ["call", "parent", "plan", "trace", "fingerprint", "hash"];
const TEXTS = ["input", "repairs", "output", "error", "removed"];

const clock = new Intl.DateTimeFormat(locale, { dateStyle: "medium", timeStyle: "medium" });
const when = (iso) => h("time", { datetime: iso }, clock.format(new Date(iso)));
const outcomeName = (outcome) => words.outcomes[outcome] ?? t.status[outcome];
const outcomeBadge = (outcome) => (words.outcomes[outcome] ? h("span.badge", words.outcomes[outcome]) : badge(outcome));

function particulars(row) {
  const text = (name) => exact(name === "durationMs" ? duration(Math.round(row[name])) : String(row[name]));
  const given = (names, show) => names.filter((name) => (name === "durationMs" ? row[name] > 0 : row[name])).map((name) => labelled(words.fields[name], show(name)));
  return h(
    "div.stack.log-particulars",
    h("div.figures", given(FACTS, text)),
    row.tool && row.input === null && h("p.muted.small", words.contentGone),
    given(TEXTS, (name) => preview(row[name])),
    h("div.figures.log-ids", given(IDS, (name) => h("code", text(name)))),
  );
}

function entry(row) {
  const facts = row.kind === "removal" ? [row.tenant] : [words.kind[row.kind], row.user || words.erased];
  if (row.kind === "removal" && row.user) facts.push(words.orderedBy(row.user));
  if (row.approver) facts.push(words.decidedBy(row.approver));
  const title = [
    row.tool ? h("code", exact(row.tool)) : h("strong", words.kind[row.kind]),
    h("span.past-facts.muted.small", when(row.at), facts.map((fact) => h("span", exact(fact)))),
  ];
  const details = folded([h("span.grow", title), outcomeBadge(row.outcome)], () => particulars(row));
  details.className = "log-entry";
  return details;
}

function clusters({ errors, counted, more }, choose) {
  const cluster = ({ times, fingerprint, tool, outcome, status, error, lastAt }) =>
    h(
      "button.row",
      { type: "button", onclick: () => choose(fingerprint) },
      h("strong", words.times(count(times))),
      h(
        "span.grow",
        h("code", exact(tool)),
        h("span.past-facts.muted.small", when(lastAt), status && h("span", status), error && h("span", exact(error))),
      ),
      badge(outcome),
    );
  return h("details", h("summary", words.commonErrors(count(counted), more)), h("div.card.rows.log-errors", errors.map(cluster)));
}

function filterForm(...actions) {
  const field = (name, control) => filterField(words.fields[name], control);
  const typed = (name) => field(name, h("input", { name, maxlength: 256, autocapitalize: "off", spellcheck: "false" }));
  const chosen = (name, pairs) => field(name, h("select", { name }, pairs.map(([value, text]) => h("option", { value }, text))));
  const any = ["", words.any];
  return h(
    "form.card.stack.service",
    { role: "search", "aria-label": words.filters },
    h(
      "div.figures",
      chosen("kind", Object.entries(words.kinds)),
      chosen("since", [any, ...Object.entries(words.spans)]),
      chosen("outcome", [any, ...OUTCOMES.map((outcome) => [outcome, outcomeName(outcome)])]),
      typed("user"),
    ),
    h(
      "details",
      h("summary", words.moreFilters),
      h("div.figures", ["tool", "tenant", "agent", "approver", "trace", "fingerprint"].map(typed)),
    ),
    h("div.actions.log-actions", h("button.primary", words.apply), h("button", { type: "reset" }, words.clear), h("span.grow"), actions),
  );
}

export function logView({ signal }) {
  const [trouble, failures, list, below] = [h("div"), h("div"), h("div.card.rows"), h("div.more")];
  const tally = h("div.muted.small", { role: "status" });
  const exporter = (format, name) =>
    h("button", { type: "button", onclick: ({ target }) => download(format, target) }, words.exportAs(name));
  const form = filterForm(exporter("csv", "CSV"), exporter("jsonl", "JSON Lines"));
  let searching;

  const filters = () => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value));
  const complain = (text) => fill(trouble, problemBox(text));

  async function download(format, button) {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    fill(trouble);
    try {
      saveAs(await client.download(`v1/log/export?${new URLSearchParams({ ...filters(), format })}`), `toolway-log.${format}`);
    } catch (error) {
      complain(error instanceof ApiError ? error.message : words.exportCut);
    }
    button.ariaDisabled = null;
  }

  function choose(fingerprint) {
    Object.assign(form.elements.fingerprint, { value: fingerprint }).closest("details").open = true;
    form.elements.kind.value = "calls";
    form.elements.fingerprint.focus();
    search();
  }

  function search() {
    searching?.abort();
    const mine = AbortSignal.any([signal, (searching = new AbortController()).signal]);
    const wanted = filters();

    async function load(path, query, show) {
      try {
        const reply = await request(`${path}?${new URLSearchParams({ ...wanted, ...query })}`, { signal: mine });
        if (!mine.aborted) show(reply);
      } catch (error) {
        if (!mine.aborted) complain(error.message);
      }
    }

    function showPage({ rows, next }) {
      const [entries, isFirst] = [rows.map(entry), !list.childElementCount];
      const more = h("button", { onclick: () => load("v1/log", { after: next }, (page) => more.isConnected && showPage(page)) }, t.showMore);
      list.append(...entries);
      fill(below, next && more, !list.childElementCount && empty("log", words.nothing, h("p", words.nothingHint)));
      tally.textContent = words.shown(count(list.childElementCount), Boolean(next));
      if (!isFirst) entries[0]?.firstChild.focus();
    }

    for (const part of [trouble, failures, list, below, tally]) fill(part);
    load("v1/log", {}, showPage);
    // Most failures are of reads, which are no audit records.
    load("v1/log/errors", { kind: "calls", limit: 10 }, (reply) => fill(failures, reply.counted > 0 && clusters(reply, choose)));
  }

  form.addEventListener("submit", (event) => (event.preventDefault(), search()));
  form.addEventListener("change", ({ target }) => target.matches("select") && search());
  form.addEventListener("reset", () => setTimeout(search));
  search();
  return h("div.page", header(t.log), h("div.column.stack", form, trouble, failures, tally, list, below));
}
