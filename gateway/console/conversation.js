// One conversation's state: a fold over the gateway's events, which are the same live and from the past. No I/O.

export class Conversation {
  exchanges = [];
  lastId = "0";
  running = false;
  #text;
  #reasoning;

  constructor(calls) {
    this.calls = calls;
  }

  /** Text that was streaming is not stored, so after a break the current exchange is told again from its start. */
  get resumeId() {
    return this.running ? this.exchanges.at(-1).after : this.lastId;
  }

  rewind(id) {
    if (id === this.lastId) return;
    this.exchanges.pop();
    [this.lastId, this.running] = [id, false];
  }

  hear(events, id) {
    for (const event of events) this.#hear(event);
    this.lastId = id ?? this.lastId;
  }

  #hear({ type, ...event }) {
    const exchange = this.exchanges.at(-1);
    if (type !== "text" && type !== "markdown" && type !== "reasoning" && !type.startsWith("tool_call_")) this.#endStep();
    switch (type) {
      case "start":
        this.exchanges.push({ ...event, after: this.lastId, parts: [], placed: new Set() });
        this.running = true;
        break;
      case "text":
        this.#text ??= this.#add({ kind: "text", text: "", blocks: [], rendered: 0 });
        this.#text.text += event.text;
        break;
      case "markdown":
        if (!this.#text) break;
        this.#text.blocks = [...this.#text.blocks.slice(0, event.keep), ...event.blocks];
        this.#text.rendered = this.#text.text.length;
        break;
      case "reasoning":
        this.#reasoning ??= this.#add({ kind: "reasoning", text: "" });
        this.#reasoning.text += event.text;
        break;
      case "tool_call_start":
        this.#place({ ...event, written: undefined });
        break;
      case "tool_call_delta":
        this.calls.merge({ id: event.id, written: (this.calls.get(event.id)?.written ?? "") + event.delta });
        break;
      case "tool_call_progress":
        this.calls.merge({ id: event.id, progress: event });
        break;
      case "tool_call_dropped":
        exchange.parts = exchange.parts.filter((part) => part.id !== event.id);
        break;
      case "tool_call_decided":
        this.running = true;
      // Falls through.
      case "tool_call":
      case "tool_call_accepted":
      case "tool_result":
        this.#place({ ...event, written: undefined });
        break;
      case "step":
        this.#add({ kind: "step", ...event });
        break;
      case "branch":
      case "report":
        for (const call of event.toolCalls) this.#place(call);
        if (event.notice) this.#add({ kind: "report", text: event.notice });
        break;
      case "notice":
        // What a report said opens the next answer too, for clients that were not listening.
        if (!this.exchanges.slice(-2).some((each) => this.#hasSaid(each, event.notice))) this.#add({ kind: "notice", text: event.notice });
        break;
      case "rewind":
        exchange.parts.splice(exchange.parts.findLastIndex((part) => !["text", "reasoning"].includes(part.kind)) + 1);
        break;
      case "error":
      case "done":
        for (const call of event.pendingToolCalls ?? []) this.#place(call);
        Object.assign(exchange, { produced: event.files, stopReason: event.stopReason, failure: type === "error" && event });
        this.running = false;
    }
  }

  #hasSaid(exchange, text) {
    const isCurrent = exchange === this.exchanges.at(-1);
    return exchange.parts.some((part) => part.kind === "report" ? part.text.includes(text) : isCurrent && part.text === text);
  }

  #place(call) {
    this.calls.merge(call);
    if (this.exchanges.some(({ placed }) => placed.has(call.id))) return;
    this.exchanges.at(-1).placed.add(call.id);
    this.#add({ kind: "call", id: call.id });
  }

  #add(part) {
    this.exchanges.at(-1).parts.push(part);
    return part;
  }

  #endStep() {
    this.#text = this.#reasoning = undefined;
  }
}
