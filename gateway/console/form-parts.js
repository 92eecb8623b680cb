// Small pieces of the arguments form.

import { fill, h } from "./dom.js";
import { exact } from "./exact.js";
import { t } from "./words.js";

const SHORT_DESCRIPTION = 220;
let lastId = 0;

export const newId = () => `argument-${++lastId}`;

/** `about` tells a screen reader which of many such buttons this is. */
export const smallButton = (words, about, onclick) =>
  h("button.slight", { type: "button", "aria-label": about && `${words}: ${about}`, onclick }, words);

export const focusFirst = (element) =>
  (element.querySelector("textarea, select, input:not([type]), [type=password]") ?? element.querySelector("button"))?.focus();

/** Documents write Markdown. Of its common marks, code is shown as code and the rest are dropped. */
const unmarked = (text) =>
  text
    .replace(/\[([^[\]\n]+)\]\([^()\s]+\)/g, "$1")
    .replace(/\*\*(\w[^*\n]*)\*\*/g, "$1")
    .replace(/^(>|#+) /gm, "")
    .replace(/(\r?\n)+/g, "\n");

const prose = (text) =>
  text.split(/(?<!`)`([^`\n]+)`(?!`)/).map((part, index) => (index % 2 ? h("code", exact(part)) : exact(part)));

/** A long description shows its start until it is asked for. */
export function description(text, about) {
  text = unmarked(text.trim());
  if (text.length <= SHORT_DESCRIPTION * 1.3) return h("p.about", prose(text));
  const words = h("span");
  const button = smallButton(t.readMore, about, () => show(button.ariaExpanded !== "true"));
  function show(whole) {
    const start = [...text].slice(0, SHORT_DESCRIPTION).join("").replace(/ \w*$/, "");
    fill(words, prose(whole ? text : `${start}…`));
    button.textContent = whole ? t.readLess : t.readMore;
    button.ariaLabel = `${button.textContent}: ${about}`;
    button.ariaExpanded = whole;
  }
  show(false);
  return h("p.about", words, " ", button);
}

/** A place for what is wrong with one control. It is emptied by the form's `clearfaults` event, or by an edit. */
export function faultLine() {
  const element = h("div.fault", { id: newId() });
  let blamed;
  function clear() {
    fill(element);
    blamed?.removeAttribute("aria-invalid");
  }
  function show(text, control) {
    clear();
    blamed = control;
    if (control.matches("input, select, textarea")) control.ariaInvalid = true;
    fill(element, h("p", { role: "alert" }, exact(text)));
    control.addEventListener("input", clear, { once: true });
    element.closest(".arguments")?.addEventListener("clearfaults", clear, { once: true });
    for (let box = control; (box = box.parentElement?.closest("details")); ) box.open = true;
    control.focus({ preventScroll: true });
    element.scrollIntoView({ block: "center" });
  }
  return { element, show, clear };
}
