// Calling a tool without a model.

import { approvalPath, randomId, request } from "./api.js";
import { argumentsForm } from "./arguments-form.js";
import { CallCard } from "./call-card.js";
import { fill, h } from "./dom.js";
import { problemBox } from "./parts.js";
import { decide } from "./verdicts.js";
import { t } from "./words.js";

export function tryForm(tool) {
  const form = argumentsForm(tool.inputSchema);
  // A quick service may answer between the two clicks of a double click.
  const run = h("button.primary", { onclick: (event) => event.detail > 1 && event.preventDefault() }, t.run);
  const outcome = h("div", { "aria-live": "polite" });
  // Kept until the gateway answers, so that running it again after a lost reply cannot write twice.
  let attempt = {};
  let busy = false;

  function newCard(id) {
    const card = new CallCard({ id, name: tool.name }, { open: true });
    fill(outcome, card.element);
    return card;
  }

  async function call(body) {
    if (attempt.body !== body) attempt = { body, key: randomId() };
    const started = performance.now();
    const path = `v1/tools/${encodeURIComponent(tool.name)}`;
    const reply = await request(path, { body, headers: { "Idempotency-Key": attempt.key } });
    const card = newCard(reply.callId);
    if (reply.approvalUrl) {
      const held = await request(approvalPath(reply.callId)).catch(() => ({ ...reply, name: tool.name }));
      card.hold({ ...held, id: reply.callId }, (verdict) => decide(card, reply.callId, verdict));
      dispatchEvent(new Event("approvalschange"));
    } else {
      card.update({ ...reply, durationMs: Math.round(performance.now() - started) });
    }
    attempt = {};
    card.element.focus();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    run.ariaDisabled = busy = true;
    try {
      await call(form.text());
    } catch (error) {
      if (error.inDoubt && tool.effect === "write") newCard(attempt.key).doubt(error);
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
