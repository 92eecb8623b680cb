// Keeps a conversation in step with the gateway, and sends what its user does.

import { Calls } from "./calls.js";
import { approvalPath, conversationPath } from "./client.js";
import { Conversation } from "./conversation.js";
import { Feed } from "./feed.js";

export class Session {
  ratings = {};
  /** Why the gateway cannot be followed just now, if it cannot. */
  problem = null;
  sending = false;
  #exists;
  #pastEnds;
  #isPast = false;
  #feed;

  /** `oncall(call, before)` is told of each change to a call, except while the past is first retold. */
  constructor(client, { id, agent, isNew, signal, onchange, oncall }) {
    Object.assign(this, { client, id, agent, onchange, loading: !isNew });
    this.calls = new Calls((call, before) => {
      if (!this.#isPast) oncall(call, before);
      onchange();
    });
    this.conversation = new Conversation(this.calls);
    this.#exists = !isNew;
    this.#pastEnds = isNew ? 0 : undefined;
    this.#feed = new Feed((stream) => this.#listen(stream), (error) => this.#lose(error), signal);
  }

  get busy() {
    return this.loading || this.sending || this.conversation.running;
  }

  /** A repeat with the same `key` gets the first one's answer, so it is safe. */
  async say(message, key) {
    const path = `v1/agents/${encodeURIComponent(this.agent)}/chat`;
    await this.#post(path, { ...message, conversationId: this.id }, { "Idempotency-Key": key });
  }

  cancel() {
    return this.client.request(`${conversationPath(this.id)}/cancel`, { method: "POST" });
  }

  async decide(name, calls, verdict) {
    const body = JSON.stringify(verdict);
    const send = () => (this.busy ? this.client.request(approvalPath(name), { body }) : this.#post(approvalPath(name), verdict));
    if (!(await this.calls.decide(calls, verdict.approved, send))) this.#feed.restart();
  }

  undo(call) {
    return this.#followUp(call, `v1/calls/${encodeURIComponent(call.id)}/undo`);
  }

  resume(name, steps) {
    return this.#followUp(steps[0], `v1/plans/${encodeURIComponent(name)}/resume`);
  }

  cancelPlan(name, steps) {
    return this.#followUp(steps[0], `v1/plans/${encodeURIComponent(name)}/cancel`);
  }

  /** Every call of a conversation is its user's. */
  owns() {
    return true;
  }

  async rate(traceId, rating) {
    await this.client.request(`${conversationPath(this.id)}/feedback`, { body: JSON.stringify({ rating, traceId }) });
    this.ratings[traceId] = rating;
    this.onchange();
  }

  /** What comes of it arrives by the feed. */
  async #followUp({ id }, path) {
    this.calls.merge({ id, problem: null });
    await this.client.request(path, { method: "POST" }).catch((error) => this.calls.merge({ id, problem: error.message }));
  }

  /** The answer's own stream comes from the replica that writes it, so its text arrives piece by piece. */
  async #post(path, body, headers) {
    const { conversation } = this;
    const before = conversation.lastId;
    const hear = (events, id) => {
      this.sending = false;
      this.#hear(events, id);
    };
    [this.sending, this.#exists] = [true, true];
    this.onchange();
    try {
      const query = `?markdown=true&after=${parseInt(before)}`;
      await this.#feed.pausedFor(() => this.client.stream(path + query, { body: JSON.stringify(body), headers }, hear));
    } catch (error) {
      if (conversation.lastId === before) throw error;
    } finally {
      this.sending = false;
      this.onchange();
    }
  }

  async #listen(signal) {
    if (!this.#exists) return;
    const from = this.conversation.resumeId;
    const hear = (events, id) => {
      if (signal.aborted) return;
      if (events[0].type !== "live") return this.#hear(events, id);
      [this.agent, this.ratings, this.problem, this.loading] = [events[0].agent, events[0].ratings, null, false];
      this.#pastEnds ??= parseInt(events[0].lastEventId);
      this.conversation.rewind(from);
      this.calls.forgetDoubts();
      this.onchange();
    };
    const options = { headers: { "Last-Event-ID": from }, signal };
    await this.client.stream(`${conversationPath(this.id)}/events?live=true&markdown=true`, options, hear, ["live", "branch"]);
  }

  #hear(events, id) {
    this.#isPast = parseInt(id) <= this.#pastEnds;
    this.conversation.hear(events, id);
    this.#isPast = false;
    this.onchange();
  }

  /** Returns whether to try again. */
  #lose(error) {
    const isGone = error.status === 404;
    if (isGone) [this.conversation, this.#pastEnds] = [new Conversation(this.calls), 0];
    [this.problem, this.loading] = [isGone ? null : error, this.loading && !isGone];
    this.onchange();
    return error.status !== 401 && error.status !== 403;
  }
}
