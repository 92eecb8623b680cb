// One tool call, from its first streamed argument to its outcome. It is drawn from the call alone.

import { circumstances, coveredParts, denyLabel, verdictControls } from "./approval-form.js";
import { statusOf } from "./calls.js";
import { fill, h, hasFocus, icon } from "./dom.js";
import { exact, preview } from "./exact.js";
import { fileButtons } from "./files.js";
import { stringify } from "./json.js";
import { badge, bullets, duration, labelled, moment, problemBox } from "./parts.js";
import { t } from "./words.js";

const hasContent = (value) => value != null && value !== "" && stringify(value) !== "{}";

export function facts(call) {
  const sent = ["done", "accepted", "failed", "unknown"].includes(call.outcome);
  return [
    call.approvedBy && t.approvedBy(call.approvedBy),
    call.deniedBy && t.deniedBy(call.deniedBy),
    call.approval !== "pending" && call.updatedAt && moment(call.updatedAt),
    call.callCount && t.callCount(call.callCount),
    call.polls && t.polls(call.polls),
    call.status && t.statusCode(call.status),
    sent && call.durationMs != null && duration(call.durationMs),
  ].filter(Boolean);
}

export const gist = (call) =>
  Object.entries(call.arguments ?? {})
    .map(([name, value]) => `${name}: ${stringify(value)}`)
    .join(", ")
    .slice(0, 200);

// The gateway's tool gets a `_` more where a service has taken its name.
const scriptOf = (call) => /^run_code_*$/.test(call.name) && typeof call.arguments?.code === "string" && call.arguments.code;

const nestedCall = (call) =>
  h("div.nested-call", h("code", exact(call.name)), h("span.call-gist", exact(gist(call))), badge(call.outcome));

const nestedCalls = ({ calls, callCount }) =>
  labelled(
    t.callCount(callCount),
    h("div.scrolls", { tabindex: 0 }, calls.map(nestedCall), callCount > calls.length && h("div.call-facts", "…")),
  );

export const details = (call) => [
  call.requestedBy
    ? [coveredParts(call), circumstances([call])]
    : scriptOf(call)
      ? labelled(t.script, preview(scriptOf(call)))
      : hasContent(call.arguments) && labelled(t.arguments, preview(call.arguments)),
  call.calls && nestedCalls(call),
  call.repairs && !call.requestedBy && labelled(t.repairs, bullets(call.repairs)),
  call.error && t.callError(call) !== call.error && labelled(t.cause, h("p", { lang: "en" }, exact(call.error))),
  hasContent(call.body) && labelled(t.result, preview(call.body)),
  hasContent(call.receipt) && labelled(t.receipt, preview(call.receipt)),
];

function progress({ call, callCount, jobState }) {
  if (jobState) return exact(`${t.jobState(jobState)} · ${t.polls(callCount)}`);
  return [t.callCount(callCount), nestedCall(call)];
}

/** What must be seen of a call without opening it. */
export function notes(call, status) {
  return [
    status === "unknown" && h("div.unknown", icon("warning"), h("div", h("strong", t.unknownTitle), h("p", t.unknownAdvice))),
    !call.outcome && call.progress && h("div.call-note", progress(call.progress)),
    call.error && call.outcome !== "pending" && h("p.call-note", exact(t.callError(call))),
    call.approvedBy && call.decisionReason && h("p.call-note", exact(t.approversReason(call.decisionReason))),
    (call.warnings ?? []).map((warning) => h("p.call-note", exact(warning))),
  ];
}

/** An undo is a write too, so it takes a second press. */
export function undoButton(call, undo, actions) {
  const isTried = undo && !["failed", "invalid", "refused", "denied", "withdrawn", "expired"].includes(undo.outcome);
  if (!call.undoable || isTried || !actions.undo) return undo?.outcome === "done" && badge("undone");
  let isSure = false;
  function onclick(event) {
    if (event.detail > 1) return;
    if (isSure) actions.undo(call);
    event.target.textContent = (isSure = !isSure) ? t.reallyUndo : t.undo;
  }
  return h("button.quiet", { type: "button", onclick }, t.undo);
}

export class CallCard {
  #drawn = [];
  #form;
  #open;

  /** `actions` has `decide(name, calls, verdict)` and the `client`, and may have `undo(call)`. */
  constructor(actions, { open = false } = {}) {
    this.element = h("div.card.call", { tabindex: -1, role: "group" });
    this.actions = actions;
    this.#open = open;
  }

  draw(call, undo) {
    if (call === this.#drawn[0] && undo === this.#drawn[1]) return this.element;
    this.#drawn = [call, undo];
    const [status, hadFocus] = [statusOf(call), hasFocus(this.element)];
    // A form that is being filled in stays as it is.
    const staysWaiting = status === "pending" && this.element.dataset.status === "pending";
    if (!staysWaiting || call.problem) this.#fill(call, status, undo);
    if (hadFocus && !hasFocus(this.element)) this.element.focus({ preventScroll: true });
    return this.element;
  }

  #fill(call, status, undo) {
    const head = [
      h("code.call-name", exact(call.name)),
      h("span.call-gist", call.confirm ? status !== "pending" && exact(call.confirm) : exact(gist(call))),
      call.repairs && status !== "pending" && h("span.badge", t.repaired),
      h("span.call-facts", exact(facts(call).join(" · "))),
      badge(status),
    ];
    const more = status === "pending" || status === "writing" ? [] : details(call).filter(Boolean);
    const ontoggle = (event) => (this.#open = event.target.open);
    const undoing = undoButton(call, undo, this.actions);
    this.element.dataset.status = status;
    this.element.setAttribute("aria-label", call.name);
    fill(
      this.element,
      more.length
        ? h("details", { open: this.#open, ontoggle }, h("summary.call-head", head), h("div.call-body", more))
        : h("div.call-head", head),
      status === "writing" && h("div.call-body", h("pre", exact(call.written.slice(-2000)))),
      status === "pending" && this.#approvalForm(call),
      notes(call, status),
      call.problem && h("div.call-note", problemBox(call.problem)),
      // Only a direct call's files have links. A chat shows its own after the answer.
      call.files?.[0].url && h("div.call-note", fileButtons(call.files, this.actions.client)),
      undoing && h("div.call-note.actions", undoing),
    );
  }

  #approvalForm(call) {
    const decide = (verdict) => {
      this.element.focus({ preventScroll: true });
      this.actions.decide(call.id, [call], verdict);
    };
    const controls = () => verdictControls(decide, call.mayApprove && t.approve, denyLabel(call));
    return (this.#form ??= h("div.call-body", coveredParts(call), circumstances([call]), controls()));
  }
}
