// Deciding on a held call outside its conversation's stream.

import { approvalPath, request } from "./api.js";

/** Whether the call is decided or over, which the card then shows. Throws if the gateway cannot say. */
async function showSettled(card, id) {
  const { approval, ...call } = await request(approvalPath(id));
  if (approval === "pending") return false;
  card.update(call.outcome || approval === "approved" ? call : { outcome: approval });
  return Boolean(call.outcome) || approval !== "approved";
}

export async function decide(card, id, verdict) {
  try {
    const reply = await request(approvalPath(id), { body: JSON.stringify(verdict) });
    // The approval's own record has more of the call, but the reply is enough if it cannot be read.
    card.update(reply.outcome ? reply : (reply.toolCalls?.find((call) => call.id === id) ?? {}));
    await showSettled(card, id).catch(() => {});
  } catch (error) {
    const settled = await showSettled(card, id).catch(() => null);
    if (settled) return;
    const provenUnsent = settled === false && card.waiting;
    if (verdict.approved && error.inDoubt && !provenUnsent) card.doubt(error);
    else throw error;
  } finally {
    dispatchEvent(new Event("approvalschange"));
  }
}
