// The chat: a session's state drawn as a transcript, with the box to write in.

import { Composer } from "./composer.js";
import { fill, h, hasFocus, oncePerFrame } from "./dom.js";
import { empty, problemBox } from "./parts.js";
import { Session } from "./session.js";
import { Transcript } from "./transcript.js";
import { userMemory } from "./user-memory.js";
import { t } from "./words.js";

const NEAR_THE_END_PX = 80;
const MOST_EXAMPLES = 6;

/** Keeps the end of a growing box in sight, unless the reader has scrolled back. */
function followEnd(scroller, content) {
  let following = true;
  let top = 0;
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_THE_END_PX;
    following = atEnd || (following && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  });
  const toEnd = () => scroller.scrollTo(0, scroller.scrollHeight);
  const keepUp = () => {
    if (!following) return;
    toEnd();
    // A call is read from its top, however long it is.
    const held = content.querySelector(".step:not(:has(~ .step > .user)) > .call[data-status=pending]");
    const hidden = held ? scroller.getBoundingClientRect().top - held.getBoundingClientRect().top : 0;
    if (hidden > 0) scroller.scrollBy(0, -hidden - 8);
    top = scroller.scrollTop;
  };
  // The box itself shrinks when a draft grows, or a phone's keyboard opens.
  const sizes = new ResizeObserver(keepUp);
  for (const element of [content, scroller]) sizes.observe(element);
  return toEnd;
}

/** `options` are a Session's, with `examples`, `draft`, `context()`, `onbegin()`, `remembers(agent)` and whether it is a `timeline`. */
export function chat(client, options) {
  const { examples, draft, context, onbegin, remembers, timeline } = options;
  const session = new Session(client, { ...options, onchange: oncePerFrame(draw) });
  const [status, link] = [h("div"), h("p.link-state", { role: "status", hidden: true })];
  const complain = (error) => fill(status, error && problemBox(error.message));
  const transcript = new Transcript(session, complain, timeline);
  const composer = new Composer(client, draft, say, complain);
  const example = (text) => h("button", { onclick: () => composer.send(text) }, text);
  const offer = h("div.examples", examples.slice(0, MOST_EXAMPLES).map(example));
  const greeting = timeline ? empty("history", t.noSuchConversation) : empty("chat", t.greeting, h("p", t.greetingHint), offer);
  const stop = h("button.quiet", { type: "button", onclick: () => session.cancel().catch(complain) }, t.stop);
  const working = h("div.working", { hidden: true }, h("span", t.working), stop);
  const column = h("div.column", greeting, transcript.element, working);
  const scroller = h("div.scroller", { tabindex: 0, role: "group", "aria-label": t.chat }, column);
  const toEnd = timeline ? null : followEnd(scroller, column);
  const memory = userMemory(client);
  let hasBegun = false;
  let restedAt = session.conversation.lastId;

  function say(message, key) {
    complain(null);
    toEnd();
    return session.say({ ...message, context: context() }, key);
  }

  function draw() {
    const { exchanges, running, lastId } = session.conversation;
    const isWorking = running && !session.problem;
    if (!isWorking && hasFocus(stop)) composer.input.focus();
    working.hidden = !isWorking;
    greeting.hidden = session.loading || exchanges.length > 0;
    link.hidden = !session.problem;
    link.textContent = session.problem?.inDoubt ? t.reconnecting : (session.problem?.message ?? "");
    memory.element.hidden = timeline || !remembers(session.agent);
    // A whole answer can come between two frames, so the last event tells whether there was one.
    if (!session.busy && lastId !== restedAt) {
      restedAt = lastId;
      memory.refresh();
    }
    transcript.draw();
    composer.draw(session.busy, exchanges.at(-1));
    if (exchanges.length && !hasBegun) onbegin(session.agent);
    hasBegun = exchanges.length > 0;
  }

  draw();
  return h("div.chat", scroller, h("div.column.foot", link, status, memory.element, !timeline && composer.element));
}
