// The console's one state: the calls that wait or were decided, and whether the gateway can be reached.

import { noteDoubt } from "./alarms.js";
import { approvalPath, client, request } from "./api.js";
import { byPlan, Calls, hasEnded, statusOf } from "./calls.js";
import { oncePerFrame } from "./dom.js";
import { Feed } from "./feed.js";

export class State extends EventTarget {
  client = client;
  loaded = false;
  offline = false;
  /** Where the list of decided calls goes on. */
  older;
  #changed = oncePerFrame(() => this.dispatchEvent(new Event("change")));
  #told = new Map();
  #feed;

  /** It follows the gateway until `signal` aborts. */
  constructor(signal) {
    super();
    this.calls = new Calls((call, before) => {
      const [isInDoubt, wasInDoubt] = [call, before].map((each) => each && statusOf(each) === "unknown");
      if (before && isInDoubt !== wasInDoubt && !signal.aborted) noteDoubt({ ...call, inDoubt: isInDoubt });
      this.#changed();
    });
    const listen = (stream) => client.stream("v1/approvals?live=true", { signal: stream }, ([news]) => this.#hear(news), ["approvals"]);
    this.#feed = new Feed(listen, (error) => this.#lose(error), signal);
  }

  /** Calls `draw` now and after each change, until `signal` aborts. */
  watch(draw, signal) {
    this.addEventListener("change", draw, { signal });
    draw();
  }

  async decide(name, calls, verdict) {
    const send = () => request(approvalPath(name), { body: JSON.stringify(verdict) });
    if (!(await this.calls.decide(calls, verdict.approved, send))) this.#feed.restart();
  }

  async undo({ id }) {
    this.calls.merge({ id, problem: null });
    try {
      const reply = await request(`v1/calls/${encodeURIComponent(id)}/undo`, { method: "POST" });
      await this.addDirect(reply, { name: this.calls.get(id).name, undoes: id });
    } catch (error) {
      this.calls.merge({ id, problem: error.message });
    }
  }

  async cancelPlan(name, [{ id }]) {
    this.calls.merge({ id, problem: null });
    const path = `v1/plans/${encodeURIComponent(name)}/cancel`;
    await request(path, { method: "POST" }).catch((error) => this.calls.merge({ id, problem: error.message }));
  }

  /** The answer to a direct call of this page's. */
  async addDirect({ callId: id, approvalUrl, ...reply }, known) {
    const news = approvalUrl ? await request(approvalPath(id)) : reply;
    this.calls.merge({ id, ...known });
    this.calls.merge({ id, ...news });
  }

  async showOlder() {
    const page = await request(`v1/approvals?${new URLSearchParams({ status: "decided", limit: 50, after: this.older })}`);
    this.older = page.next ?? null;
    page.undos?.forEach((undo) => this.#merge(undo));
    await this.#add(page.approvals);
  }

  async #hear({ pending, decided }) {
    const listed = [...pending.approvals, ...decided.approvals];
    const ids = new Set(listed.map(({ id }) => id));
    [this.loaded, this.offline] = [true, false];
    if (this.older === undefined) this.older = decided.next;
    this.#changed();
    decided.undos?.forEach((undo) => this.#merge(undo));
    // One that has left both lists may have expired, or been deleted or pushed out by later decisions.
    const missing = this.calls.all().filter((call) => call.approval && !hasEnded(call) && !ids.has(call.id));
    await Promise.all([this.#add(listed), ...[...byPlan(missing)].map(([name, calls]) => this.#lookUp(name, calls))]);
    this.calls.forgetDoubts();
  }

  /** A page can end in the middle of a plan, and a plan is shown only whole. */
  async #add(approvals) {
    const fresh = approvals.filter((call) => !this.calls.get(call.id)?.approval);
    approvals.forEach((call) => this.#merge(call));
    const last = approvals.at(-1);
    if (this.older !== undefined && fresh.includes(last)) await this.#lookUp(last.planId, []);
  }

  async #lookUp(name, calls) {
    try {
      const found = await request(approvalPath(name));
      (found.approvals ?? [found]).forEach((call) => this.#merge(call));
    } catch (error) {
      if (error.status === 404) for (const { id } of calls) this.calls.merge({ id, outcome: "deleted" });
    }
  }

  #merge(call) {
    const version = `${call.updatedAt} ${call.approval} ${call.outcome}`;
    if (this.#told.get(call.id) !== version) this.calls.merge(call);
    this.#told.set(call.id, version);
  }

  #lose(error) {
    this.offline = true;
    this.#changed();
    return error.status !== 401;
  }
}
