// Numbers, tables and filter fields for the console's reports. The widget does not carry them.

import { h } from "./dom.js";
import { moment } from "./parts.js";
import { locale } from "./words.js";

export const NONE = "–";
export const count = (value) => Math.round(value).toLocaleString(locale);
export const percent = (share) => share.toLocaleString(locale, { style: "percent", maximumFractionDigits: 1 });
export const when = (iso) => h("time", { datetime: iso }, moment(iso));

export const figure = (label, ...value) => h("div.figure", h("div.label", label), h("div", value));

export const filterField = (label, control) => h("label.field", h("span.label", label), control);

/** Each row is a list of cells, the first of which names the row. */
export function table(title, labels, rows) {
  const heads = labels.map((label) => h("th", { scope: "col" }, label));
  const line = ([name, ...cells]) => h("tr", h("th", { scope: "row" }, name), cells.map((cell) => h("td", cell)));
  return h("div.usage-table", { tabindex: 0, role: "region", "aria-label": title }, h("table", h("thead", h("tr", heads)), h("tbody", rows.map(line))));
}
