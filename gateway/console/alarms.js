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

/** A doubt that came of a lost reply ends by itself, once the gateway has said what happened. */
export const noteDoubt = ({ id, name, inDoubt }) => (inDoubt ? show({ ...raised(), [id]: name }) : dismissAlarm(id));

function dismissAlarm(id) {
  const { [id]: _, ...others } = raised();
  show(others);
}
