// A plan as one table, with one decision.

import { circumstances, coveredParts, denyLabel, verdictControls } from "./approval-form.js";
import { CallCard, details, facts, gist, notes, undoButton } from "./call-card.js";
import { byPlan, hasEnded, isWaiting, statusOf } from "./calls.js";
import { fill, h, hasFocus, keepChildren } from "./dom.js";
import { exact } from "./exact.js";
import { badge, folded, problemBox } from "./parts.js";
import { t } from "./words.js";

const isPlanUndo = (call) => call.undoes && call.step !== undefined;

function planStatus(steps, undos) {
  const statuses = new Set([...steps, ...undos].map(statusOf));
  const open = ["pending", "sending"].find((status) => statuses.has(status));
  if (open) return open;
  if (statuses.has("unknown") || statuses.has("accepted")) return "unknown";
  if (![...steps, ...undos].every(hasEnded)) return "running";
  if (undos.length && undos.every((undo) => undo.outcome === "done")) return "undone";
  if (!statuses.has("done")) return statuses.has("denied") ? "denied" : statusOf(steps[0]);
  return steps.every((step) => step.outcome === "done" || step.leftOut) ? "done" : "stopped";
}

class PlanCard {
  #rows = new Map();
  #leftOut = new Set();
  #drawn = [];
  #asked;
  #subject;

  constructor(actions) {
    this.actions = actions;
    [this.head, this.body, this.foot, this.notes] = [h("div.call-head"), h("tbody"), h("div.call-body"), h("div")];
    const columns = h("tr", [t.stepNumber, t.stepCall, t.stepStatus].map((name) => h("th", { scope: "col" }, name)));
    const table = h("div.plan-steps", { tabindex: 0, role: "group", "aria-label": t.plan }, h("table", h("thead", columns), this.body));
    this.cancel = h("button", { type: "button" }, t.cancelPlan);
    const parts = [this.head, table, this.foot, h("div", h("div.call-note", this.cancel)), this.notes];
    this.element = h("div.card.call.plan", { tabindex: -1, role: "group", "aria-label": t.plan }, parts);
  }

  draw(name, steps, calls, mayResume) {
    const undos = steps.map((step) => calls.undoOf(step.id));
    const now = [...steps, ...undos, mayResume];
    if (now.length === this.#drawn.length && now.every((each, place) => each === this.#drawn[place])) return this.element;
    this.#drawn = now;
    const [status, hadFocus] = [planStatus(steps, undos.filter((undo) => undo && isPlanUndo(undo))), hasFocus(this.element)];
    const done = steps.filter((step) => step.outcome === "done").length;
    const decisions = new Set(steps.flatMap((step) => facts({ approvedBy: step.approvedBy, deniedBy: !step.leftOut && step.deniedBy })));
    const when = status !== "pending" && facts({ updatedAt: steps.at(-1).updatedAt });
    this.element.dataset.status = status;
    fill(
      this.head,
      h("strong", t.planOf(steps.length)),
      h("span.call-gist", status === "running" && h("progress", { max: steps.length, value: done, "aria-label": t.plan })),
      h("span.call-facts", exact([...decisions, when, status !== "pending" && t.stepsDone(done, steps.length)].flat().filter(Boolean).join(" · "))),
      badge(status),
    );
    keepChildren(this.body, steps.map((step, place) => this.#row(step, place, undos[place], status)));
    this.#ask(name, steps.filter(isWaiting), steps);
    const problem = steps.find((step) => step.problem)?.problem;
    const isResumable = mayResume && ["stopped", "failed"].includes(status) && !undos.some(Boolean);
    const resume = h("button", { type: "button", onclick: (event) => event.detail > 1 || this.actions.resume(name, steps) }, t.takeUp);
    const isCancellable = status === "running" && !undos.some(Boolean) && this.actions.owns?.(steps[0]);
    this.cancel.onclick = (event) => event.detail > 1 || this.actions.cancelPlan(name, steps);
    // It stays in place while steps end, or a press would be lost.
    this.cancel.parentNode.hidden = !isCancellable;
    fill(this.notes, problem && h("div.call-note", problemBox(problem)), isResumable && h("div.call-note", resume));
    if (hadFocus && (!hasFocus(this.element) || (hasFocus(this.cancel) && !isCancellable))) this.element.focus({ preventScroll: true });
    return this.element;
  }

  #row(step, place, undo, planStatus) {
    const status = statusOf(step) === "running" && planStatus !== "running" ? "queued" : statusOf(step);
    const mayUndo = !["running", "sending"].includes(planStatus);
    const row = this.#rows.get(step.id) ?? { element: h("tr") };
    const shown = [status === "pending" || step, undo, status, mayUndo && step.undoable];
    if (row.shown?.every((each, index) => each === shown[index])) return row.element;
    this.#rows.set(step.id, { ...row, shown });
    const number = (step.step ?? place) + 1;
    const toggle = (event) => {
      this.#leftOut[event.target.checked ? "delete" : "add"](step.id);
      this.#count();
    };
    const box = { type: "checkbox", checked: !this.#leftOut.has(step.id), "aria-label": t.includeStep(number), onchange: toggle };
    const summary = [h("code.call-name", exact(step.name)), " ", exact(step.confirm ?? gist(step))];
    const undoFailed = undo && isPlanUndo(undo) && undo.outcome !== "done";
    row.element.dataset.status = status;
    return fill(
      row.element,
      h("th", { scope: "row" }, h("label", status === "pending" && step.mayApprove && !step.atomic && h("input", box), number)),
      h(
        "td",
        status === "pending" ? coveredParts(step, true) : folded(summary, () => h("div.stack", details(step))),
        !["withdrawn", "pending"].includes(status) && notes(step, status),
        undoFailed && [h("p.call-note", exact(t.undoneBy(undo.name)), " ", badge(statusOf(undo))), notes(undo, statusOf(undo))],
      ),
      h("td", undo?.outcome === "done" ? badge("undone") : [badge(status), mayUndo && undoButton(step, undo, this.actions)]),
    );
  }

  /** The form is made again only when other steps wait, so that what was typed in it stays. */
  #ask(name, waiting, steps) {
    const subject = waiting.map(({ id }) => id).join() || `${steps[0].approval}`;
    if (subject === this.#subject) return;
    [this.#asked, this.#subject] = [waiting, subject];
    if (!waiting.length) return fill(this.foot, steps[0].requestedBy && circumstances(steps));
    const mine = waiting.filter((step) => step.mayApprove);
    const decide = (verdict) => {
      const ids = mine.map(({ id }) => id);
      const chosen = verdict.approved && { only: ids, except: ids.filter((id) => this.#leftOut.has(id)) };
      this.element.focus({ preventScroll: true });
      this.actions.decide(name, verdict.approved ? mine : waiting, { ...verdict, ...chosen });
    };
    fill(
      this.foot,
      waiting[0].atomic && h("p.small", t.atomic),
      circumstances(waiting),
      verdictControls(decide, mine.length > 0 && t.approve, denyLabel(mine[0] ?? waiting[0])),
    );
    this.#count();
  }

  #count() {
    const chosen = this.#asked.filter((step) => step.mayApprove && !this.#leftOut.has(step.id)).length;
    const button = this.foot.querySelector(".primary");
    if (button) Object.assign(button, { textContent: t.approveSteps(chosen), disabled: !chosen });
  }
}

/** The card of each call or plan, kept from one drawing to the next. */
export class Cards {
  #cards = new Map();

  constructor(calls, actions, options) {
    Object.assign(this, { calls, actions, options });
  }

  /** By the id of each card's first call. A plan's own undos are shown in its rows. */
  draw(shown, mayResume = false) {
    const elements = new Map();
    for (const [name, steps] of byPlan(shown.filter((call) => !isPlanUndo(call)))) {
      const [first] = steps;
      const element =
        steps.length > 1 || first.step !== undefined
          ? this.#card(`plan ${name}`, PlanCard).draw(name, steps, this.calls, mayResume)
          : this.#card(first.id, CallCard).draw(first, this.calls.undoOf(first.id));
      elements.set(first.id, element);
    }
    return elements;
  }

  #card(key, Kind) {
    if (!this.#cards.has(key)) this.#cards.set(key, new Kind(this.actions, this.options));
    return this.#cards.get(key);
  }
}
