// Small pieces that several views share.

import { fill, h, icon } from "./dom.js";
import { exact } from "./exact.js";
import { locale, t } from "./words.js";

const TONES = {
  good: ["done", "ok"],
  bad: ["failed", "stopped", "failing", "invalid", "refused"],
  warn: ["accepted", "pending", "awaiting_approval", "degraded", "stale", "withholding", "write"],
  loud: ["unknown"],
};

export function badge(status) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "plain";
  return h(`span.badge.${tone}`, t.status[status] ?? status);
}

export const problemBox = (text, ...more) => h("div.problem", { role: "alert" }, h("span", exact(text)), more);

export const empty = (iconName, title, ...more) => h("div.empty", icon(iconName), h("h2", title), more);

export const header = (title, ...actions) =>
  h("header.page-head", h("h1", { tabindex: -1 }, title), h("div.actions", actions));

export const labelled = (label, ...content) => h("div.labelled", h("div.label", label), content);

export const bullets = (lines) => h("ul.small", lines.map((line) => h("li", exact(line))));

/** A section whose content is built when it is first opened. */
export function folded(label, build) {
  const details = h("details", h("summary", label));
  details.addEventListener("toggle", () => details.append(build()), { once: true });
  return details;
}

const clock = new Intl.DateTimeFormat(locale, { dateStyle: "medium", timeStyle: "short" });
export const moment = (iso) => clock.format(new Date(iso));
export const duration = (ms) => (ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);

/** Fills `element` with what `load` gives, or with why it could not. */
export async function loadInto(element, load) {
  try {
    fill(element, await load());
  } catch (error) {
    fill(element, problemBox(error.message, h("button", { onclick: () => loadInto(element, load) }, t.retry)));
  }
}
