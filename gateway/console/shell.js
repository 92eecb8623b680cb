// The frame around the views: navigation, and the count of waiting approvals.

import { alarms, showAlarmsOf } from "./alarms.js";
import { request } from "./api.js";
import { approvalsView } from "./approvals.js";
import { chatView } from "./chat.js";
import { fill, h, icon } from "./dom.js";
import { exact } from "./exact.js";
import { historyView } from "./history.js";
import { servicesView } from "./services.js";
import { toolsView } from "./tools.js";
import { t } from "./words.js";

const POLL_MS = 5000;

function approvalCount(signal) {
  const count = h("span.count");
  async function refresh() {
    const reply = document.hidden ? null : await request("v1/approvals", { signal }).catch(() => null);
    if (!reply) return;
    count.textContent = reply.approvals.length || "";
    dispatchEvent(new CustomEvent("approvals", { detail: reply.approvals }));
  }
  const timer = setInterval(refresh, POLL_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  addEventListener("approvalschange", refresh, { signal });
  document.addEventListener("visibilitychange", refresh, { signal });
  refresh();
  return count;
}

function place() {
  const [, name, id = ""] = location.hash.split("/");
  try {
    return { name, id: decodeURIComponent(id) };
  } catch {
    return { name, id: "" };
  }
}

/** Runs until `signal` aborts. */
export function showShell(me, signOut, signal) {
  const views = new Map([["chat", chatView], ["approvals", approvalsView], ["history", historyView]]);
  if (me.kind !== "browser") views.set("tools", toolsView);
  if (me.operator) views.set("services", servicesView);
  const link = (name) => h("a", { href: `#/${name}` }, icon(name), h("span", t[name]));
  const links = new Map([...views.keys()].map((name) => [name, link(name)]));
  links.get("approvals").append(approvalCount(signal));
  const main = h("main");
  let leaving;

  function route() {
    const asked = place();
    const [name, id] = views.has(asked.name) ? [asked.name, asked.id] : ["chat", ""];
    leaving?.abort();
    leaving = new AbortController();
    for (const [each, link] of links) link.ariaCurrent = each === name ? "page" : null;
    if (name === "chat" && !id) links.get("chat").hash = "#/chat";
    document.title = `${t[name]} · Toolway`;
    fill(main, views.get(name)({ me, id, signal: leaving.signal }));
    (main.querySelector("[autofocus]") ?? main.querySelector("h1")).focus();
  }

  const account = h(
    "div.account",
    me.kind === "local"
      ? h("div.grow", h("div.title", t.local), h("div.muted.small", t.localHint))
      : [
          h("div.grow", h("div.title", exact(me.user)), h("div.muted.small.title", exact(me.tenant))),
          h("button", { onclick: signOut }, t.signOut),
        ],
  );
  const brand = h("div.brand", h("img", { src: "console/icon.svg", alt: "", width: 28, height: 28 }), "Toolway");
  showAlarmsOf(me);
  fill(document.body, alarms, h("div.shell", h("aside", brand, h("nav", [...links.values()]), account), main));
  addEventListener("hashchange", route, { signal });
  addEventListener("chatbegun", () => (links.get("chat").hash = location.hash), { signal });
  signal.addEventListener("abort", () => leaving.abort());
  route();
}
