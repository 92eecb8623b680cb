// The held calls that the caller can see, from every door.

import { request } from "./api.js";
import { CallCard } from "./call-card.js";
import { fill, h } from "./dom.js";
import { empty, header, loadInto } from "./parts.js";
import { decide } from "./verdicts.js";
import { t } from "./words.js";

function heldCard(call) {
  const card = new CallCard(call);
  card.hold(call, (verdict) => decide(card, call.id, verdict));
  return card.element;
}

export function approvalsView({ signal }) {
  const [list, note] = [h("div.stack"), h("div")];
  const shown = new Set();

  // New calls only ever join at the end, so that no button moves under the pointer.
  function add(approvals) {
    for (const call of approvals.filter(({ id }) => !shown.has(id))) {
      shown.add(call.id);
      list.append(heldCard(call));
    }
    return !shown.size && empty("approvals", t.noApprovals, h("p", t.noApprovalsHint));
  }

  loadInto(note, async () => add((await request("v1/approvals")).approvals));
  addEventListener("approvals", (event) => fill(note, add(event.detail)), { signal });
  return h("div.page", header(t.approvals), h("div.column", note, list));
}
