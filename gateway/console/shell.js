// The frame around the views: navigation, and the count of waiting approvals.

import { alarms, noteDoubt, showAlarmsOf } from "./alarms.js";
import { askToSignIn } from "./api.js";
import { approvalsView } from "./approvals.js";
import { byPlan, isWaiting } from "./calls.js";
import { casesView } from "./cases.js";
import { chatView } from "./chat-views.js";
import { fill, h, icon } from "./dom.js";
import { erasureView } from "./erasure.js";
import { exact } from "./exact.js";
import { experimentsView } from "./experiments.js";
import { historyView } from "./history.js";
import { logView } from "./log.js";
import { servicesView } from "./services.js";
import { State } from "./state.js";
import { toolsView } from "./tools.js";
import { usageView } from "./usage.js";
import { t } from "./words.js";

const OPERATOR_VIEWS = { services: servicesView, log: logView, experiments: experimentsView, cases: casesView, erasure: erasureView };

function place() {
  try {
    const [, name, id = "", user = ""] = location.hash.split("/").map(decodeURIComponent);
    return { name, id, user };
  } catch {
    return { name: location.hash.split("/")[1], id: "", user: "" };
  }
}

/** Runs until `signal` aborts. */
export function showShell(me, signOut, signal) {
  const views = new Map([["chat", chatView], ["approvals", approvalsView], ["history", historyView]]);
  if (me.kind !== "browser") views.set("tools", toolsView).set("usage", usageView);
  if (me.operator) for (const [name, view] of Object.entries(OPERATOR_VIEWS)) views.set(name, view);
  const link = (name) => h("a", { href: `#/${name}`, title: t[name] }, icon(name), h("span", t[name]));
  const links = new Map([...views.keys()].map((name) => [name, link(name)]));
  const [state, count, main] = [new State(signal), h("span.count"), h("main")];
  const offline = h("p.offline", { role: "status" });
  links.get("approvals").append(count);
  state.watch(() => {
    count.textContent = byPlan(state.calls.all().filter(isWaiting)).size || "";
    offline.textContent = state.offline ? t.reconnecting : "";
  }, signal);
  let leaving, shown;

  function route() {
    const asked = place();
    const [name, id] = views.has(asked.name) ? [asked.name, asked.id] : ["chat", ""];
    // A view that has `showId` takes a new id in place, and so keeps what it shows.
    if (shown?.name === name && shown.view.showId) return shown.view.showId(id);
    leaving?.abort();
    leaving = new AbortController();
    for (const [each, link] of links) link.ariaCurrent = each === name ? "page" : null;
    if (name === "chat" && !id) links.get("chat").hash = "#/chat";
    document.title = `${t[name]} · Toolway`;
    shown = { name, view: views.get(name)({ me, state, id, user: asked.user, signal: leaving.signal }) };
    fill(main, shown.view);
    main.querySelector("h1").focus();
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
  fill(document.body, h("header.banners", alarms, offline), h("div.shell", h("aside", brand, h("nav", [...links.values()]), account), main));
  addEventListener("toolway-doubt", (event) => noteDoubt(event.detail), { signal });
  addEventListener("toolway-unauthorized", (event) => askToSignIn(event.detail.message), { signal });
  addEventListener("hashchange", route, { signal });
  addEventListener("chatbegun", () => (links.get("chat").hash = location.hash), { signal });
  signal.addEventListener("abort", () => leaving.abort());
  route();
}
