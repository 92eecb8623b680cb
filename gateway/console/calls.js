// What a page knows of calls. The gateway's word on a call always outweighs what this page has tried to do with it.

import { t } from "./words.js";

export const hasEnded = (call) => Boolean(call.outcome) && call.outcome !== "pending";

export function statusOf(call) {
  if (hasEnded(call)) return call.outcome;
  if (call.accepted) return "following";
  if (call.approvedBy) return "approved";
  if (call.approval && call.approval !== "pending") return call.approval;
  if (call.lost) return "unknown";
  if (call.deciding) return "sending";
  if (call.confirm) return "pending";
  if (call.written !== undefined) return "writing";
  return call.outcome || call.step !== undefined ? "queued" : "running";
}

export const isWaiting = (call) => statusOf(call) === "pending";

/** The calls of each plan together, in order. A call that is in none stands alone. */
export function byPlan(calls) {
  const groups = new Map();
  for (const call of calls) {
    const name = call.planId ?? call.id;
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(call);
  }
  return groups;
}

export class Calls {
  #byId = new Map();
  #undos = new Map();

  /** `onchange(call, before)` follows each change. A changed call is a new object, so a view can tell. */
  constructor(onchange) {
    this.onchange = onchange;
  }

  get(id) {
    return this.#byId.get(id);
  }

  all() {
    return [...this.#byId.values()];
  }

  /** The latest try at undoing a call. */
  undoOf(id) {
    return this.get(this.#undos.get(id));
  }

  merge(news) {
    const before = this.get(news.id);
    // Events are told again after a broken stream, and an old one must not reopen a call.
    if (before && hasEnded(before) && !hasEnded(news) && news.name) return;
    const call = { ...before, ...news };
    // An agent that exposes only names blanks the arguments that its approver has seen.
    if (before?.confirm && !Object.keys(news.arguments ?? {}).length) call.arguments = before.arguments;
    if (before?.outcome === "pending" && news.name) call.error = news.error;
    if (call.undoes && !before?.undoes) this.#undos.set(call.undoes, call.id);
    this.#byId.set(call.id, call);
    this.onchange(call, before);
  }

  /** The gateway has just said how things stand, so whatever still waits can be decided again. */
  forgetDoubts() {
    for (const { id } of this.all().filter((call) => call.lost)) this.merge({ id, lost: false });
  }

  /** `send()` posts a verdict on these calls. Returns false if it did not go through. */
  async decide(calls, approved, send) {
    const mark = (marks) => calls.forEach(({ id }) => this.merge({ id, ...marks }));
    mark({ deciding: true, problem: null });
    try {
      await send();
      return true;
    } catch (error) {
      const isLate = ["already_decided", "expired"].includes(error.body.code);
      const lost = approved && error.inDoubt;
      mark({ deciding: false, lost, problem: isLate ? t.tooLate(error.body.approval ?? "expired") : !lost && error.message });
      return false;
    }
  }
}
