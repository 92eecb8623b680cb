// Calling a tool without a model.

import { randomId, request } from "./api.js";
import { argumentsForm } from "./arguments-form.js";
import { fill, h, keepChildren } from "./dom.js";
import { problemBox } from "./parts.js";
import { Cards } from "./plan-card.js";
import { t } from "./words.js";

export function tryForm(tool, state) {
  const form = argumentsForm(tool.inputSchema);
  // A quick service may answer between the two clicks of a double click.
  const run = h("button.primary", { onclick: (event) => event.detail > 1 && event.preventDefault() }, t.run);
  const outcome = h("div.stack", { "aria-live": "polite" });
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
    state.watch(() => (outcome.isConnected ? draw() : shown.abort()), shown.signal);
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

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    run.ariaDisabled = busy = true;
    try {
      await call(form.text());
    } catch (error) {
      if (error.inDoubt && tool.effect === "write") doubt(error);
      else fill(outcome, problemBox(error.message));
    }
    run.ariaDisabled = busy = false;
  }

  return [
    h(
      "form.stack.try",
      { onsubmit, autocomplete: "off" },
      h("div.title-line", h("h3", t.tryIt), form.toggle),
      form.element,
      h("div.actions", run, tool.effect === "write" && h("span.muted.small", t.realWrite)),
    ),
    outcome,
  ];
}
