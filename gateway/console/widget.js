// <toolway-chat>: the agent on any page. The gateway joins this module and those that it imports into /widget.js.

import base from "./base.css" with { type: "css" };
import callStyles from "./calls.css" with { type: "css" };
import chatStyles from "./chat.css" with { type: "css" };
import { statusOf } from "./calls.js";
import { chat } from "./chat.js";
import { ApiError, Client, randomId } from "./client.js";
import { fill, h } from "./dom.js";
import { memoryOf } from "./drafts.js";
import { Feed } from "./feed.js";
import { stringify } from "./json.js";
import { empty, problemBox } from "./parts.js";
import { locale, t } from "./words.js";

const script = document.currentScript ?? document.querySelector('script[src*="widget.js"]');
// A browser does not tell a page that CORS refused it, and only a developer should read of settings.
const isDeveloper = ["localhost", "127.0.0.1", "[::1]"].includes(location.hostname);
const notConnected = t.notConnected + (isDeveloper ? t.checkOrigins(location.origin) : "");
const isTyping = ({ key, ctrlKey, metaKey }) => key !== "Escape" && key !== "Tab" && !ctrlKey && !metaKey;

class ToolwayChat extends HTMLElement {
  static observedAttributes = ["agent", "token", "conversation", "gateway", "user", "timeline"];

  #root = h("div.root", { lang: locale });
  #life = new AbortController();
  #source;
  #token;
  #fetching;
  #checking;
  #user;
  #memory;
  #hadFocus;
  #isMoving;

  constructor() {
    super();
    const shadow = this.attachShadow({ mode: "open" });
    shadow.adoptedStyleSheets = [base, callStyles, chatStyles];
    shadow.append(this.#root);
    // The page cannot see that a field in here has the focus, so its shortcuts would swallow what is typed.
    const keepTyping = (event) => event.target.matches("textarea, input") && isTyping(event) && event.stopPropagation();
    for (const type of ["keydown", "keypress", "keyup"]) shadow.addEventListener(type, keepTyping);
  }

  /** A browser token, or a function that gives a new one whenever the last is refused. */
  set token(value) {
    [this.#source, this.#token] = typeof value === "function" ? [value, undefined] : [undefined, value];
    this.#tokenChanged();
  }

  get token() {
    return this.#source ?? this.#token;
  }

  connectedCallback() {
    // A page may set it before this script has run.
    if (Object.hasOwn(this, "token")) {
      const { token } = this;
      delete this.token;
      this.token = token;
    }
    // A browser forgets how far a moved box was scrolled.
    if (this.#isMoving) this.#root.querySelector(".scroller")?.scrollTo(0, 2 ** 30);
    else this.#start();
    this.#isMoving = false;
  }

  /** A widget that is only moved is back at once, and goes on as it was. */
  disconnectedCallback() {
    this.#isMoving = Boolean(this.#user) && !this.#life.signal.aborted;
    queueMicrotask(() => {
      this.#isMoving = false;
      if (!this.isConnected) this.#life.abort();
    });
  }

  attributeChangedCallback(name, before, value) {
    if (value === before) return;
    if (name !== "token") return this.#start();
    this.#token = value;
    this.#tokenChanged();
  }

  newConversation() {
    this.#memory?.set(`conversation ${this.#place}`, undefined);
    this.removeAttribute("conversation");
    this.#start();
  }

  focus() {
    this.#root.querySelector("textarea")?.focus();
  }

  get #agent() {
    return this.getAttribute("agent") ?? "default";
  }

  /** Two widgets of one agent are told apart by their ids. */
  get #place() {
    return this.id ? `${this.#agent}#${this.id}` : this.#agent;
  }

  #client(token, renew) {
    const base = this.hasAttribute("gateway") ? `${this.getAttribute("gateway").replace(/\/$/, "")}/` : script?.src;
    return new Client({ base: new URL(base ?? "", document.baseURI), token, renew, userId: this.getAttribute("user") });
  }

  /** A client that never sends one user's request with the next user's token. */
  #clientUntil(signal) {
    const token = async () => {
      await this.#checking;
      if (signal.aborted) throw new ApiError(401);
      return this.#token ?? this.#fetchToken();
    };
    return this.#client(token, async (error, refused) => {
      await this.#checking;
      if (this.#token === refused) await (this.#checking = this.#fetchToken().then(() => this.#checkUser()));
      if (this.#token !== refused || signal.aborted) return true;
      this.#user = undefined;
      this.#emit("unauthorized", { message: error.message });
      return false;
    });
  }

  /** Requests that need a token together share one call of the page's function. */
  #fetchToken() {
    const ask = async () => (this.#token = (await this.#source?.()) ?? this.#token);
    return (this.#fetching ??= ask().catch(console.warn).finally(() => (this.#fetching = undefined)));
  }

  #tokenChanged() {
    if (this.#user) this.#checking = this.#checkUser();
    else this.#start();
  }

  /** A new token of the same user changes nothing on the screen. With anyone else's, it all starts afresh. */
  async #checkUser() {
    if (!this.#user) return;
    const { user, tenant } = this.#user;
    const client = this.#client(() => this.#token ?? this.#fetchToken(), () => false);
    const me = await client.request("v1/me").catch(() => null);
    if (me?.user !== user || me?.tenant !== tenant) this.#start();
  }

  /** Attributes often change together, so it begins only once they have. */
  #start() {
    this.#life.abort();
    const { signal } = (this.#life = new AbortController());
    queueMicrotask(() => this.isConnected && !signal.aborted && this.#signIn(signal));
  }

  #signIn(signal) {
    const [client, signedIn] = [this.#clientUntil(signal), new AbortController()];
    const enter = async (stream) => {
      const me = await client.request("v1/me", { signal: stream });
      signedIn.abort();
      this.#show(client, me, signal);
    };
    const complain = (error) => {
      // The page's own backend may have failed to give a token just once.
      const retry = !error.inDoubt && this.#source && h("button", { onclick: () => this.#start() }, t.retry);
      fill(this.#root, h("div.column.foot", problemBox(error.inDoubt ? notConnected : error.message, retry)));
      return error.inDoubt;
    };
    [this.#user, this.#hadFocus] = [undefined, this.matches(":focus-within")];
    fill(this.#root);
    signal.addEventListener("abort", () => signedIn.abort());
    new Feed(enter, complain, signedIn.signal);
  }

  #show(client, me, signal) {
    const [agent, place, timeline] = [this.#agent, this.#place, this.hasAttribute("timeline")];
    const offered = me.agents.find(({ name }) => name === agent);
    if (!offered && !timeline) return fill(this.#root, empty("chat", t.noAgents));
    const memory = (this.#memory = timeline ? new Map() : memoryOf(client.base.origin, me));
    const known = (this.getAttribute("conversation") ?? memory.get(`conversation ${place}`)) || undefined;
    let draftKey = `draft ${known ?? place}`;
    // A first message that was on its way at a reload may have begun a conversation.
    const begun = known ?? (memory.get(draftKey)?.attempt && memory.get(draftKey).id);
    const id = begun ?? randomId();
    const onbegin = (itsAgent) => {
      if (signal.aborted) return;
      const unsent = memory.get(draftKey);
      memory.set(draftKey, undefined);
      memory.set((draftKey = `draft ${id}`), unsent);
      if (!this.hasAttribute("conversation")) memory.set(`conversation ${place}`, id);
      this.#emit("conversation", { id, agent: itsAgent });
    };
    const options = {
      ...{ id, agent, isNew: !begun, signal, timeline, onbegin, examples: offered?.examples ?? [] },
      remembers: (itsAgent) => me.agents.some(({ name, userMemory }) => name === itsAgent && userMemory),
      draft: { get: () => memory.get(draftKey), set: (value) => signal.aborted || memory.set(draftKey, value && { ...value, id }) },
      context: () => this.context ?? this.getAttribute("context") ?? undefined,
      // An answer that was on its way goes on after the widget is removed, or given to another user.
      oncall: (call, before) => signal.aborted || this.#tell(call, before),
    };
    this.#user = me;
    fill(this.#root, chat(client, options));
    if (this.#hadFocus || this.hasAttribute("autofocus")) this.focus();
  }

  #tell(call, before) {
    const [status, was] = [statusOf(call), before && statusOf(before)];
    if (status === was) return;
    const { id, name } = call;
    if (status === "unknown" || was === "unknown") this.#emit("doubt", { id, name, inDoubt: status === "unknown" });
    if (status !== "done" || call.effect !== "write") return;
    this.#emit("write", { id, name, ...JSON.parse(stringify({ arguments: call.arguments, body: call.body })) });
  }

  #emit(name, detail) {
    this.dispatchEvent(new CustomEvent(`toolway-${name}`, { detail, bubbles: true, composed: true }));
  }
}

// A framework sets a property only if the element has it, and would otherwise turn the object into text.
ToolwayChat.prototype.context = undefined;

if (!customElements.get("toolway-chat")) customElements.define("toolway-chat", ToolwayChat);
