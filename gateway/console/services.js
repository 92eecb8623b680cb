// For operators: the state of the settings, the store, the models, each service and each webhook.

import { request } from "./api.js";
import { h } from "./dom.js";
import { exact } from "./exact.js";
import { count, figure, NONE, when } from "./figures.js";
import { badge, bullets, empty, header } from "./parts.js";
import { refreshing } from "./refreshing.js";
import { t } from "./words.js";

const SHOWN = 8;

const toned = (tone, status) => h(`span.badge.${tone}`, t.status[status]);
const mockBadge = () => toned("mock", "mock");

function finding(tone, title, lines) {
  const given = lines.filter(Boolean);
  const attributes = { role: tone === "bad" && "alert", "data-key": title };
  return given.length > 0 && h(`div.finding.${tone}`, attributes, h("strong", title), bullets(given));
}

const fold = (label, items) =>
  items?.length > 0 &&
  h(
    "details",
    { "data-key": label },
    h("summary", `${label} (${count(items.length)})`),
    h("pre.scrolls", { tabindex: 0 }, exact(items.join("\n"))),
  );

const card = (key, title, badges, ...content) =>
  h(
    "section.card.stack.service",
    { "data-key": key },
    h("div.title-line", h("h2", title), h("div.badges", badges)),
    content,
  );

/** A good document does not show that a service is up. Only a call does. */
function serviceBadge({ status, mock, breaker, lastCall }) {
  if (lastCall?.outcome === "unreachable") return toned("bad", "notReached");
  if (breaker === "open") return badge("failing");
  if (lastCall?.outcome === "failed") return badge("degraded");
  if (status !== "ok" || lastCall) return badge(status);
  return !mock && badge("notCalled");
}

function lastCallFacts({ mock, lastCall }) {
  if (mock) return t.neverSent;
  return lastCall ? [t.lastOutcome[lastCall.outcome], h("div.muted.small", when(lastCall.at))] : NONE;
}

const tenantFigure = (service) => ([tenant, calls]) =>
  figure(
    exact(t.ofTenant(tenant)),
    serviceBadge({ ...service, ...calls }),
    calls.lastCall && h("div.muted.small", when(calls.lastCall.at)),
  );

/** What the last change does to agents. */
function differences({ breaking, differences, unlisted }) {
  const lines = (breaks) =>
    differences
      .filter((each) => each.breaking === breaks)
      .map(({ kind, message }) => `${t.difference[kind] ?? kind} · ${message}`);
  return [
    breaking > 0 && finding("warn", t.breakingChanges(count(breaking)), lines(true).slice(0, SHOWN)),
    breaking > SHOWN && fold(t.allBreakingChanges, lines(true)),
    fold(t.harmlessChanges, lines(false)),
    unlisted > 0 && h("p.muted.small", t.unlistedChanges(count(unlisted))),
  ];
}

const serviceCard = ([name, service]) =>
  card(
    `service ${name}`,
    name,
    [service.mock && mockBadge(), serviceBadge(service)],
    service.mock && h("p.muted.small", t.mockService),
    finding("bad", t.documentFault, [service.error]),
    finding("bad", t.settingsMisfit, service.faults),
    service.breaker === "open" && finding("bad", t.breakerOpen, [t.breakerHint]),
    h(
      "div.figures",
      figure(t.tools, count(service.tools)),
      figure(t.skipped, count(service.skipped.length)),
      figure(t.lastCall, lastCallFacts(service)),
      figure(t.lastChange, service.changedAt ? when(service.changedAt) : NONE),
    ),
    Object.keys(service.tenants ?? {}).length > 0 &&
      h("div.figures", Object.entries(service.tenants).map(tenantFigure(service))),
    fold(t.skippedOperations, service.skipped.map(({ method, path, reason }) => `${method} ${path}\n    ${reason}`)),
    fold(t.warnings, service.warnings),
    service.diff && differences(service.diff),
    ["added", "changed", "removed"].map((kind) => fold(t.change[kind], service.change[kind])),
  );

const namespaceCard = ([name, { status, error, services, refused }]) =>
  card(
    `namespace ${name}`,
    t.namespace(name),
    badge(status === "stale" ? "degraded" : status),
    finding("bad", t.namespaceFault, [error]),
    finding("warn", t.refusedServices, Object.entries(refused).map((pair) => pair.join(": "))),
    h("div.figures", figure(t.services, count(services))),
  );

const webhookCard = ({ host, status, waiting, error, since }) =>
  card(
    `webhook ${host}`,
    t.webhook(host),
    badge(status),
    finding("bad", t.deliveryFault, [error]),
    h("div.figures", figure(t.undelivered, count(waiting)), since && figure(t.waitingSince, when(since))),
  );

const archiveCard = ({ status, error, lastPass }) =>
  card(
    "archive",
    t.archive,
    badge(status),
    finding("bad", t.archiveFault, [error]),
    h("div.figures", figure(t.lastPass, lastPass ? when(lastPass) : NONE)),
  );

function report(health) {
  const models = Object.entries(health.models).map(([name, status]) =>
    figure(t.model(name), health.mockModels.includes(name) ? mockBadge() : badge(status)),
  );
  const parts = [figure(t.gateway, badge(health.status)), figure(t.store, badge(health.store)), models];
  const services = Object.entries(health.services).map(serviceCard);
  return [
    finding("bad", t.settingsFaults, health.settingsFaults),
    finding("warn", t.signInWarnings, health.authWarnings),
    h("section.card.figures.service", parts),
    services.length ? services : empty("services", t.noServices),
    Object.entries(health.kubernetes ?? {}).map(namespaceCard),
    health.archive && archiveCard(health.archive),
    health.webhooks?.map(webhookCard),
  ];
}

const loadHealth = (signal) =>
  request("v1/health", { signal }).catch((error) => {
    // A 503 is the same report, of a gateway that is not usable.
    if (error.body?.services) return error.body;
    throw error;
  });

export const servicesView = ({ signal }) =>
  h("div.page", header(t.services), h("div.column", refreshing(loadHealth, report, signal).element));
