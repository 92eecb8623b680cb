// Columns by day, as plain SVG. The labels are HTML, so that they keep their size at any width.

import { h } from "./dom.js";
import { words } from "./usage-words.js";
import { locale } from "./words.js";

const DAY_MS = 86_400_000;
const shortDate = new Intl.DateTimeFormat(locale, { month: "short", day: "numeric", timeZone: "UTC" });
export const dayName = (day) => shortDate.format(new Date(day));

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** The last `count` days in UTC, oldest first. */
export const lastDays = (count) =>
  Array.from({ length: count }, (_, index) => new Date(Date.now() - (count - 1 - index) * DAY_MS).toISOString().slice(0, 10));

/** A round number at or above `value`, whose half is round too. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [2, 4, 6, 8, 10].find((step) => step * unit >= value * 0.999999);
}

/** `points` are pairs of a day and a number, which `format` words. */
export function chart(title, points, format) {
  const [peakDay, peak] = points.reduce((highest, point) => (point[1] > highest[1] ? point : highest));
  const top = peak ? ceiling(peak) : 2;
  const lines = [0, 50, 100].map((y) => shape("line", { x1: 0, x2: points.length, y1: y, y2: y }));
  const columns = points.map(([day, value], index) => {
    const height = value && Math.max(1, (100 * value) / top);
    const box = { x: index + 0.15, y: 100 - height, width: 0.7, height };
    return shape("rect", box, shape("title", {}, `${dayName(day)}: ${format(value)}`));
  });
  const label = words.chart(title, dayName(peakDay), format(peak));
  const frame = { viewBox: `0 0 ${points.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  const axis = (name, labels) => h(`div.${name}.muted`, { "aria-hidden": "true" }, labels.map((text) => h("span", text)));
  const dates = [points[0], points[points.length >> 1], points.at(-1)].map(([day]) => dayName(day));
  return h("div.chart", axis("amounts", [top, top / 2, 0].map(format)), shape("svg", frame, ...lines, ...columns), axis("dates", dates));
}
