// The console's two uses of the widget: a chat, and a past conversation as a timeline of steps.

import { conversationPath, credential, request } from "./api.js";
import { saveCaseButton } from "./cases.js";
import { fill, h } from "./dom.js";
import { empty, header, problemBox } from "./parts.js";
import { t } from "./words.js";

function widget(attributes, onbegin) {
  const element = h("toolway-chat", { ...attributes, "ontoolway-conversation": (event) => onbegin(event.detail) });
  element.token = credential.get;
  return element;
}

export function chatView({ me, id, signal }) {
  if (!me.agents.length) return h("div.page", header(t.chat), empty("chat", t.noAgents));
  const onchange = () => chat.setAttribute("agent", agent.value);
  const agent = h("select", { "aria-label": t.agent, hidden: me.agents.length === 1, onchange }, me.agents.map(({ name }) => h("option", name)));
  // The address, and not the widget's memory, says which conversation this is.
  const chat = widget({ agent: agent.value, conversation: id, user: me.user, autofocus: true }, (begun) => {
    Object.assign(agent, { disabled: true, value: begun.agent });
    if (signal.aborted) return;
    history.replaceState(null, "", `#/chat/${encodeURIComponent(begun.id)}`);
    dispatchEvent(new Event("chatbegun"));
  });
  return h("div.framed", header(t.chat, agent, h("a.button", { href: "#/chat" }, t.newChat)), chat);
}

/** With no `auth`, everyone's conversations are listed, and two of them may have one id. */
export function timelineView({ me, id, user }) {
  const [status, resume] = [h("div.column"), h("a.button", { href: `#/chat/${encodeURIComponent(id)}`, hidden: true }, t.resume)];
  const save = Object.assign(saveCaseButton(id, user, status), { hidden: true });
  const timeline = widget({ conversation: id, user: user || null, timeline: true }, ({ agent }) => {
    resume.hidden = !agent || (user && user !== me.user);
    save.hidden = !agent || !me.operator;
  });
  async function remove() {
    if (!confirm(t.confirmDelete)) return;
    try {
      await request(conversationPath(id) + (user ? `?${new URLSearchParams({ userId: user })}` : ""), { method: "DELETE" });
      location.hash = "#/history";
    } catch (error) {
      fill(status, problemBox(error.message));
    }
  }
  return h("div.framed", header(t.timeline, resume, save, h("button", { onclick: remove }, t.delete)), status, timeline);
}
