// Foreign text shown so that what a person reads is what is sent.

import { h } from "./dom.js";
import { stringify } from "./json.js";
import { t } from "./words.js";

// Controls, direction marks, whatever draws nothing, and every blank but the plain space and line feed.
const UNSEEN = /((?:(?![ \n])[\p{Cc}\p{Cf}\p{Cs}\p{Co}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc])+)/u;
const RIGHT_TO_LEFT = /([\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]+)/u;
const PREVIEW_CHARACTERS = 20_000;

const codePoint = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

// Left alone, a Hebrew or Arabic word would move the numbers beside it.
const inOrder = (text) => text.split(RIGHT_TO_LEFT).map((part, index) => (index % 2 ? h("bdi", part) : part));

export function exact(text) {
  const fragment = document.createDocumentFragment();
  for (const [index, part] of text.split(UNSEEN).entries()) {
    const nodes = index % 2 ? [h("mark.unseen", [...part].map(codePoint).join(" "))] : inOrder(part);
    for (const node of nodes) fragment.append(node);
  }
  return fragment;
}

/** All of a value. Text is quoted too, so that its ends and escapes show. */
export const wholeValue = (value) => h("pre", exact(stringify(value, 2)));

/** A value that may be huge, and that nobody is asked to approve. */
export function preview(value) {
  const text = typeof value === "string" ? value : stringify(value, 2);
  const block = h("pre.scrolls", { tabindex: 0 }, exact(text.slice(0, PREVIEW_CHARACTERS)));
  const showAll = () => {
    block.replaceChildren(exact(text));
    block.focus();
  };
  if (text.length > PREVIEW_CHARACTERS) block.append("…\n", h("button", { onclick: showAll }, t.showAll));
  return block;
}
