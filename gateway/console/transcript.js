// A conversation's state drawn as a list of steps. What has not changed is left in place.

import { gist } from "./call-card.js";
import { hasEnded } from "./calls.js";
import { problemText } from "./client.js";
import { fill, h, icon, keepChildren } from "./dom.js";
import { exact } from "./exact.js";
import { fileButtons } from "./files.js";
import { markdown } from "./markdown.js";
import { Cards } from "./plan-card.js";
import { duration, problemBox } from "./parts.js";
import { t } from "./words.js";

const MOST_CHANGES_NAMED = 3;
const COPIED_MS = 1500;

const stepFacts = ({ model, durationMs, usage }) =>
  [model, duration(durationMs), usage.inputTokens && t.tokens(usage)].filter(Boolean).join(" · ");

function named(calls) {
  if (calls.length <= MOST_CHANGES_NAMED) return calls.map((call) => call.name + (gist(call) && ` (${gist(call)})`));
  const counts = new Map();
  for (const { name } of calls) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts].map(([name, count]) => `${name} × ${count}`);
}

/** From the log, since a model can claim what it did not do. */
function changes(calls, known) {
  const writes = calls.filter((call) => call.effect === "write" && !call.undoes);
  const undo = (call) => known.undoOf(call.id)?.outcome;
  const isDoubt = (call) => [call.outcome, undo(call)].some((outcome) => outcome === "unknown" || outcome === "accepted");
  const done = writes.filter((call) => call.outcome === "done" && !isDoubt(call));
  const groups = {
    changed: done.filter((call) => undo(call) !== "done"),
    undone: done.filter((call) => undo(call) === "done"),
    doubt: writes.filter(isDoubt),
    open: writes.filter((call) => !hasEnded(call)),
  };
  const lines = Object.entries(groups).filter(([, found]) => found.length);
  return lines.length ? lines.map(([kind, found]) => [kind, t.changes[kind](named(found).join(", "))]) : [["none", t.changes.none]];
}

export class Transcript {
  #kept = new WeakMap();

  /** A `timeline` also shows each step's model, cost and reasoning. */
  constructor(session, complain, timeline) {
    Object.assign(this, { session, complain, timeline });
    this.element = h(timeline ? "div.steps.timeline" : "div.steps", { role: "log", "aria-label": t.chat });
    this.cards = new Cards(session.calls, session, { open: timeline });
  }

  draw() {
    const { exchanges, running } = this.session.conversation;
    this.element.setAttribute("aria-busy", running);
    const steps = exchanges.flatMap((exchange) => this.#exchange(exchange, exchange === exchanges.at(-1)));
    keepChildren(this.element, steps.filter(Boolean).map((step) => this.#keep(step, () => h("div.step", step))));
  }

  #exchange(exchange, isLatest) {
    const { calls, conversation, client } = this.session;
    const made = exchange.parts.filter((part) => part.kind === "call").map((part) => calls.get(part.id));
    const cards = this.cards.draw(made, isLatest && !conversation.running);
    const isOver = !(isLatest && (conversation.running || exchange.stopReason === "approval"));
    return [
      ...this.#keep(exchange, () => [
        exchange.userMessage && h("p.said.user", { dir: "auto" }, exchange.userMessage),
        exchange.files && h("div.user", fileButtons(exchange.files, client)),
        this.timeline && h("p.step-facts", t.trace(exchange.traceId)),
      ]),
      ...exchange.parts.map((part) => (part.kind === "call" ? cards.get(part.id) : this.#part(part))),
      exchange.produced?.length > 0 && this.#keep(exchange.produced, () => fileButtons(exchange.produced, client)),
      exchange.failure && this.#keep(exchange.failure, () => problemBox(problemText(exchange.failure))),
      isOver && this.#footer(exchange, made),
    ];
  }

  #part(part) {
    switch (part.kind) {
      case "text": {
        const element = this.#keep(part, () => h("div.said.agent", { dir: "auto" }));
        const rest = part.text.slice(part.rendered);
        const blocks = part.blocks.map((block) => this.#keep(block, () => markdown(block)));
        return keepChildren(element, rest ? [...blocks, h("p.unrendered", rest)] : blocks);
      }
      case "reasoning": {
        const make = () => h("details.reasoning", { open: this.timeline }, h("summary", t.reasoning), h("p.said", { dir: "auto" }));
        const element = this.#keep(part, make);
        if (element.lastChild.textContent.length !== part.text.length) element.lastChild.textContent = part.text;
        return element;
      }
      case "step":
        return this.timeline && this.#keep(part, () => h("p.step-facts", stepFacts(part)));
      case "report":
        return this.#keep(part, () => h("p.caution.report", icon("approvals"), exact(part.text)));
      default:
        return this.#keep(part, () => h("p.caution", icon("warning"), exact(part.text)));
    }
  }

  #footer(exchange, made) {
    const { element, list, ratings, notice } = this.#keep(exchange.placed, () => this.#newFooter(exchange));
    const lines = [...(exchange.stopReason === "cancelled" ? [["none", t.stopped]] : []), ...changes(made, this.session.calls)];
    if (list.dataset.lines !== (list.dataset.lines = lines.join())) {
      fill(list, lines.map(([kind, text]) => h(`p.${kind}`, exact(text))));
    }
    for (const [rating, button] of ratings) button.setAttribute("aria-pressed", this.session.ratings[exchange.traceId] === rating);
    const shared = this.session.ratings[exchange.traceId] === "bad" ? t.badShared : "";
    if (notice.textContent !== shared) notice.textContent = shared;
    return element;
  }

  #newFooter(exchange) {
    const button = (name, onclick) => h("button.icon", { type: "button", title: name === "bad" ? t.badShares : t[name], "aria-label": t[name], onclick }, icon(name));
    const answer = () => exchange.parts.filter((part) => part.kind === "text").map((part) => part.text).join("\n\n");
    const copy = button("copy", async () => {
      await navigator.clipboard.writeText(answer()).then(() => fill(copy, icon("copied")), () => this.complain(new Error(t.cannotCopy)));
      setTimeout(() => fill(copy, icon("copy")), COPIED_MS);
    });
    const rate = (rating) => button(rating, () => this.session.rate(exchange.traceId, rating).catch(this.complain));
    const [list, ratings] = [h("div.changes"), ["good", "bad"].map((rating) => [rating, rate(rating)])];
    // A browser gives the clipboard only to pages on HTTPS or loopback.
    const buttons = answer() && [navigator.clipboard && copy, ratings.map(([, each]) => each)];
    const notice = h("p.rating-notice", { "aria-live": "polite" });
    return { element: h("div.answer-foot", list, buttons, notice), list, ratings, notice };
  }

  #keep(owner, make) {
    if (!this.#kept.has(owner)) this.#kept.set(owner, make());
    return this.#kept.get(owner);
  }
}
