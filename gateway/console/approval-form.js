// What a person reads before a write, and the controls for their verdict. Nothing of a request is folded or cut.

import { h, icon } from "./dom.js";
import { exact, wholeValue } from "./exact.js";
import { stringify } from "./json.js";
import { bullets, folded, labelled, moment } from "./parts.js";
import { t } from "./words.js";

const USUAL_HEADERS = ["Accept", "Content-Type"];

/** `compact` is for a row of a plan. */
function requestBlock({ method, url, headers, body }, compact) {
  const head = Object.entries(headers ?? {}).filter(([name]) => !compact || !USUAL_HEADERS.includes(name));
  const lines = head.map(([name, value]) => `\n${name}: ${value}`).join("");
  return h(
    "div.request",
    h("pre", h("strong", exact(method)), " ", exact(url), h("span.muted", exact(lines))),
    body != null && body !== "" && (compact ? h("pre", exact(stringify(body))) : wholeValue(body)),
  );
}

function origins(call) {
  const mark = ({ pointer, source, tool }) =>
    h(`li.badge.${source === "user" ? "good" : source === "result" ? "warn" : "plain"}`, exact(`${pointer.slice(1)}: ${t.origin[source](tool)}`));
  return call.origins?.length > 0 && h("ul.origins", { "aria-label": t.origins }, call.origins.map(mark));
}

/** All that the approval of one call covers. */
export function coveredParts(call, compact) {
  const shown = [
    h("p.confirm", exact(call.confirm)),
    compact ? requestBlock(call.request, true) : labelled(t.exactRequest, requestBlock(call.request)),
    call.request.files && labelled(t.filesSent, bullets(call.request.files.map(t.fileFacts))),
    // Percent-encoding hides what an address says.
    call.request.url.includes("%") && labelled(t.arguments, wholeValue(call.arguments)),
    origins(call),
    call.undo?.request && labelled(t.wouldBeUndone, requestBlock(call.undo.request, true)),
  ];
  const hides = shown.some((part) => part && part.querySelector(".unseen"));
  return [
    shown,
    hides && h("p.caution", icon("warning"), t.unseenCharacters),
    call.repairs && folded(`${t.repairs} (${call.repairs.length})`, () => bullets(call.repairs)),
  ];
}

const distinct = (calls, read) => [...new Set(calls.map(read).filter(Boolean))];

/** Who asked, why, and on what terms. */
export function circumstances(calls) {
  const [first] = calls;
  const terms = [
    first.requestedBy && t.requestedBy(first.requestedBy, first.agent),
    first.requestedAt && moment(first.requestedAt),
    distinct(calls, (call) => call.approverRoles?.join(", ")).map(t.needsRole),
    calls.some((call) => call.secondPerson) && t.secondPerson,
    !first.approval || first.approval === "pending" ? t.expires(moment(distinct(calls, (call) => call.expiresAt).sort()[0])) : null,
  ];
  const rules = distinct(calls, (call) => call.rule !== "approval: writes" && call.rule);
  return [
    // In the chat, the agent's words stand just above.
    first.requestedBy &&
      first.reasons?.map(({ by, text }) => labelled(t.wordsOf[by], h("blockquote", { dir: "auto" }, exact(text)))),
    rules.length > 0 && labelled(t.heldBy, rules.map((rule) => h("p", h("code", exact(rule))))),
    h("p.muted.small", exact(terms.flat().filter(Boolean).join(" · "))),
  ];
}

/** `decide({approved, reason})` sends the verdict. With no `approveLabel`, this person can only say no. */
export function verdictControls(decide, approveLabel, denyLabel) {
  const reason = h("input", { maxlength: 2000, placeholder: t.reason, "aria-label": t.reason });
  // The second click of a double click may land on the next card, which has moved up.
  const answer = (approved) => (event) => event.detail > 1 || decide({ approved, reason: reason.value.trim() || null });
  const button = (selector, label, approved) => h(selector, { type: "button", onclick: answer(approved) }, label);
  return h(
    "div.verdict",
    !approveLabel && h("p.waits", t.notYoursToApprove),
    reason,
    button("button", denyLabel, false),
    approveLabel && button("button.primary", approveLabel, true),
  );
}

/** In a list of approvals a call names its requester. In a chat it is the viewer's own. */
export const denyLabel = (call) => (call.mayApprove || call.requestedBy ? t.deny : t.withdraw);
