// Calling a tool without a model.

import { randomId, request } from "./api.js";
import { argumentsForm } from "./arguments-form.js";
import { fill, h, keepChildren } from "./dom.js";
import { problemBox } from "./parts.js";
import { Cards } from "./plan-card.js";
import { t } from "./words.js";

export function tryForm(tool, state, signal) {
  const form = argumentsForm(tool);
  // A quick service may answer between the two clicks of a double click.
  const run = h("button.primary", { onclick: (event) => event.detail > 1 && event.preventDefault() }, t.run);
  const outcome = h("div.stack", { "aria-live": "polite" });
  const trouble = h("div");
  // Kept until the gateway answers, so that running it again after a lost reply cannot write twice.
  let attempt = {};
  let busy = false;
  let shown;

  /** The call's card, and below it that of its undo, follow the console's state. */
  function show(id) {
    shown?.abort();
    shown = new AbortController();
    const cards = new Cards(state.calls, state, { open: true });
    const draw = () => keepChildren(outcome, [...cards.draw([state.calls.get(id), state.calls.undoOf(id)].filter(Boolean)).values()]);
    state.watch(draw, AbortSignal.any([shown.signal, signal]));
    outcome.firstChild?.focus();
  }

  async function call(body) {
    if (attempt.body !== body) attempt = { body, key: randomId() };
    const started = performance.now();
    const path = `v1/tools/${encodeURIComponent(tool.name)}`;
    const reply = await request(path, { body, headers: { "Idempotency-Key": attempt.key } });
    await state.addDirect(reply, { name: tool.name, ...(reply.outcome && { durationMs: Math.round(performance.now() - started) }) });
    if (state.calls.get(attempt.key)) state.calls.merge({ id: attempt.key, outcome: "deleted" });
    attempt = {};
    show(reply.callId);
  }

  function doubt(error) {
    state.calls.merge({ id: attempt.key, name: tool.name });
    state.calls.merge({ id: attempt.key, outcome: "unknown", error: error.message });
    show(attempt.key);
  }

  function complain(error) {
    // The last call's card would pass for this one's outcome, but one that waits or is in doubt must stay in sight.
    if ([...outcome.children].every((card) => ["done", "failed"].includes(card.dataset.status))) {
      shown?.abort();
      fill(outcome);
    }
    if (form.complain(error.body?.pointer, error.message)) return;
    fill(trouble, problemBox(error.message)).scrollIntoView({ block: "nearest" });
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    run.ariaDisabled = busy = true;
    fill(trouble);
    try {
      const body = await form.text();
      if (body !== null) await call(body);
    } catch (error) {
      if (error.inDoubt && tool.effect === "write") doubt(error);
      else complain(error);
    }
    run.ariaDisabled = busy = false;
  }

  return [
    h(
      "form.stack.try",
      { onsubmit, autocomplete: "off", novalidate: true },
      h("div.title-line", h("h3", t.tryIt), form.toggle),
      form.element,
      h("div.actions", run, tool.effect === "write" && h("span.muted.small", t.realWrite)),
      trouble,
    ),
    outcome,
  ];
}
