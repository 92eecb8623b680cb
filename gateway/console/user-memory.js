// What the agent remembers of the user, with a button to delete each fact.

import { fill, h } from "./dom.js";
import { exact } from "./exact.js";
import { loadInto, problemBox } from "./parts.js";
import { t } from "./words.js";

export function userMemory(client) {
  const [summary, status, list] = [h("summary", t.userMemory), h("div"), h("div")];
  const element = h("details.user-memory", { ontoggle: refresh }, summary, status, list);

  async function remove(id) {
    summary.focus();
    fill(status);
    // A 404 says that it is gone already.
    const complain = (error) => error.status === 404 || fill(status, problemBox(error.message));
    await client.request(`v1/memory/${id}`, { method: "DELETE" }).catch(complain);
    refresh();
  }

  const row = ({ id, text }) =>
    h("li", h("span", exact(text)), h("button.quiet", { "aria-label": `${t.delete}: ${text}`, onclick: () => remove(id) }, t.delete));

  async function load() {
    const { memory } = await client.request("v1/memory");
    return memory.length ? h("ul", memory.map(row)) : h("p", t.noUserMemory);
  }

  function refresh() {
    if (element.open) loadInto(list, load);
  }

  return { element, refresh };
}
