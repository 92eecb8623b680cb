// A write whose outcome is unknown stays on top of every view, across reloads, until a person dismisses it.

import { fill, h, icon } from "./dom.js";
import { exact } from "./exact.js";
import { t } from "./words.js";

export const alarms = h("div.alarms");
let storageKey;

const raised = () => JSON.parse(sessionStorage.getItem(storageKey)) ?? {};

function show(calls) {
  sessionStorage.setItem(storageKey, JSON.stringify(calls));
  fill(
    alarms,
    Object.entries(calls).map(([id, name]) =>
      h(
        "div.alarm",
        { role: "alert" },
        icon("warning"),
        h("span", exact(t.alarm(name))),
        h("button", { onclick: () => dismissAlarm(id) }, t.dismiss),
      ),
    ),
  );
}

export function showAlarmsOf(me) {
  storageKey = `toolway.alarms:${JSON.stringify([location.pathname, me.tenant, me.user])}`;
  show(raised());
}

export const raiseAlarm = (id, name) => show({ ...raised(), [id]: name });

export function dismissAlarm(id) {
  const { [id]: _, ...others } = raised();
  show(others);
}
