// Requests to one gateway, as one caller.

import { parse } from "./json.js";
import { moment } from "./parts.js";
import { t } from "./words.js";

// The gateway sends a comment at least every 50 seconds, so a longer silence means that the connection is dead.
const SILENCE_MS = 65_000;

/** A problem document as a sentence in the page's language. */
export function problemText(body) {
  if (body?.renewsAt) return t.budgetSpent(moment(body.renewsAt));
  return body?.code ? t.problem(body.code, body.detail ?? "") : t.unreachable;
}

export class ApiError extends Error {
  constructor(status, body) {
    super(problemText(body));
    this.status = status;
    this.body = body ?? {};
  }

  /** Only a 4xx, or the gateway's own 503, proves that nothing was done. */
  get inDoubt() {
    return !(this.status >= 400 && this.status < 500) && !(this.status === 503 && this.body.code);
  }
}

export const randomId = (bytes = 16) =>
  Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export const conversationPath = (id) => `v1/conversations/${encodeURIComponent(id)}`;
export const approvalPath = (id) => `v1/approvals/${encodeURIComponent(id)}`;

export class Client {
  /** `token()` gives the credential. After a 401, `renew(error)` says whether there is a new one to try. */
  constructor({ base, token, renew, userId }) {
    Object.assign(this, { base, token, renew, userId });
  }

  /** `options.body` is JSON text, or a form. */
  async request(path, options) {
    const response = await this.#send(path, options);
    try {
      return response.status === 204 ? null : parse(await response.text());
    } catch {
      throw new ApiError(0);
    }
  }

  async download(path) {
    return (await this.#send(path)).blob();
  }

  /** Calls `hear(events, id)` for each group of events that ends with an id, and for `loose` types at once. */
  async stream(path, options, hear, loose = []) {
    const response = await this.#send(path, { ...options, headers: { ...options.headers, Accept: "text/event-stream" } });
    if (!response.headers.get("Content-Type").startsWith("text/event-stream")) return;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let [rest, group] = ["", []];
    for (let piece; (piece = await nextPiece(reader)) !== undefined; ) {
      rest += piece;
      if (!piece.includes("\n")) continue;
      const blocks = rest.split("\n\n");
      rest = blocks.pop();
      for (const lines of blocks.map((block) => block.split("\n"))) {
        const field = (name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
        if (!field("data: ")) continue;
        group.push(parse(field("data: ")));
        if (field("id: ") || loose.includes(group.at(-1).type)) hear(group.splice(0), field("id: "));
      }
    }
    // An error with no id is about the stream itself, and no part of what it tells.
    if (group.length) throw new ApiError(group.at(-1).status ?? 0, group.at(-1));
  }

  async #send(path, options = {}, isRetry = false) {
    const { body, signal, method = body === undefined ? "GET" : "POST" } = options;
    const [url, headers, token] = [new URL(path, this.base), { ...options.headers }, await this.token()];
    if (this.userId && !url.searchParams.has("userId")) url.searchParams.set("userId", this.userId);
    if (typeof body === "string") headers["Content-Type"] = "application/json";
    if (token) headers.Authorization = `Bearer ${token}`;
    const response = await fetch(url, { method, body, headers, signal, cache: "no-store" }).catch(() => null);
    if (!response) throw new ApiError(0);
    // A 202 that names no call to approve says that the gateway cannot tell what became of the request.
    if (response.ok && !response.headers.has("X-Should-Retry")) return response;
    const error = new ApiError(response.status, await response.text().then(parse).catch(() => null));
    if (response.status === 401 && !isRetry && (await this.renew(error, token))) return this.#send(path, options, true);
    throw error;
  }
}

async function nextPiece(reader) {
  let timer;
  const silence = new Promise((_, reject) => (timer = setTimeout(reject, SILENCE_MS)));
  try {
    return (await Promise.race([reader.read(), silence])).value;
  } catch {
    reader.cancel().catch(() => {});
    throw new ApiError(0);
  } finally {
    clearTimeout(timer);
  }
}
