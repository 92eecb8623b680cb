// Builds the tree that the gateway makes of Markdown. Only the elements and attributes named here can come of it.

import { h } from "./dom.js";

const TAGS = new Set("p ul ol li blockquote pre code em strong s hr br table thead tbody tr th td".split(" "));

export function markdown(node) {
  if (typeof node === "string") return node;
  const [tag, { href, start, align }, ...content] = node;
  const children = content.map(markdown);
  if (tag === "a" && /^(https?:\/\/|mailto:)/i.test(href)) {
    return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
  }
  // The host page has its own outline, and a model's headings are no part of it.
  if (/^h[1-6]$/.test(tag)) return h(`p.heading.${tag}`, children);
  const element = h(TAGS.has(tag) ? tag : "span", { start, "data-align": align, tabindex: tag === "pre" && 0 }, children);
  return tag === "table" ? h("div.table", { tabindex: 0 }, element) : element;
}
