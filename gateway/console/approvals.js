// The calls that wait for the viewer's decision, from every door, and those that were decided.

import { byPlan, isWaiting } from "./calls.js";
import { fill, h, keepChildren } from "./dom.js";
import { empty, header, problemBox } from "./parts.js";
import { Cards } from "./plan-card.js";
import { t } from "./words.js";

const latest = (steps) => steps.reduce((time, { updatedAt }) => (updatedAt > time ? updatedAt : time), "");
const inOrder = (a, b) => a.step - b.step || a.requestedAt?.localeCompare(b.requestedAt);

export function approvalsView({ me, state, signal }) {
  const [waiting, decided, status] = [h("div.stack"), h("div.stack"), h("div")];
  const none = empty("approvals", t.noApprovals, h("p", t.noApprovalsHint));
  const showOlder = () => state.showOlder().then(() => fill(status), (error) => fill(status, problemBox(error.message)));
  const more = h("button", { onclick: showOlder }, t.showMore);
  const past = h("section.stack.decided", h("h2", t.decided), decided, h("div.more", more), status);
  // Others' calls are not the viewer's to undo.
  const cards = new Cards(state.calls, {
    client: state.client,
    decide: (...verdict) => state.decide(...verdict),
    cancelPlan: (...plan) => state.cancelPlan(...plan),
    owns: (call) => call.requestedBy === me.user,
  });
  // A card that has waited here keeps its place, and new ones join at the end, so no button moves under the pointer.
  const onTop = new Set();

  function draw() {
    const plans = byPlan(state.calls.all().filter((call) => call.approval));
    for (const [name, steps] of plans) if (steps.sort(inOrder).some(isWaiting)) onTop.add(name);
    const rest = [...plans].filter(([name]) => !onTop.has(name)).map(([, steps]) => steps);
    rest.sort((a, b) => latest(b).localeCompare(latest(a)));
    keepChildren(waiting, [...cards.draw([...onTop].flatMap((name) => plans.get(name))).values()]);
    keepChildren(decided, [...cards.draw(rest.flat()).values()]);
    none.hidden = !state.loaded || onTop.size > 0;
    past.hidden = !rest.length && !state.older;
    more.hidden = !state.older;
  }

  state.watch(draw, signal);
  return h("div.page", header(t.approvals), h("div.column", none, waiting, past));
}
