// A tool's arguments as fields, or as JSON text. The gateway validates: this only writes down what was typed.

import { fill, h } from "./dom.js";
import { parsed } from "./form-controls.js";
import { GROUPS } from "./form-groups.js";
import { faultLine } from "./form-parts.js";
import { stringify } from "./json.js";
import { isObject, shapesOf, stepsOf } from "./schema-shapes.js";
import { t } from "./words.js";

export function argumentsForm({ fullSchema: schema, bodyTakesFile, method, secret }) {
  // A GET has only parameters, for which null is the same as leaving them out.
  const form = { root: schema, bodyTakesFile, secret, sendsNull: method !== "GET", uploads: [], fileNames: new Map() };
  const [shape] = shapesOf(schema, schema).shapes;
  const build = (value) => GROUPS.object(shape, value, { form, name: t.arguments, depth: 0 });
  const fault = faultLine();
  const attributes = { rows: 10, spellcheck: "false", "aria-label": t.arguments, "aria-describedby": fault.element.id };
  const json = h("textarea.code.whole", attributes);
  const element = h("div.arguments");
  const asJson = h("input", { type: "checkbox", onchange: () => (asJson.checked ? toJson() : toFields()) });
  let fields = build();
  // What each side held when they last agreed. A side is rebuilt only once the other has changed.
  let agreed = {};

  const written = () => stringify(fields.read(), 2);
  const fromFields = () => (written() === agreed.fields ? agreed.json : written());
  const clearFaults = () => element.dispatchEvent(new Event("clearfaults"));
  const showFields = () =>
    fill(element, fields.element.hasChildNodes() ? fields.element : h("p.muted", t.noArguments));

  async function toJson() {
    await Promise.all(form.uploads);
    if (!asJson.checked || json.isConnected) return;
    clearFaults();
    const lossy = fields.faults().find((each) => each.lossy);
    if (lossy) {
      asJson.checked = false;
      return lossy.show();
    }
    json.value = fromFields();
    agreed = { fields: written(), json: json.value };
    fill(element, json, fault.element);
  }

  function toFields() {
    if (!json.isConnected) return;
    clearFaults();
    if (json.value !== agreed.json) {
      const value = parsed(json.value.trim() || "{}");
      if (!isObject(value)) {
        asJson.checked = true;
        return fault.show(t.needsObject, json);
      }
      fields = build(value);
      // The fields may add to it, as they do a required constant, and what they show is what is sent.
      const kept = json.value.trim() && written() === stringify(value, 2);
      agreed = kept ? { fields: written(), json: json.value } : {};
    }
    showFields();
  }

  /** The arguments as JSON, or null once a field has said why they cannot be sent. */
  async function text() {
    await Promise.all(form.uploads);
    clearFaults();
    if (json.isConnected) return json.value;
    const faults = fields.faults();
    // The first is shown last, so that it keeps the focus.
    for (const each of faults.toReversed()) each.show();
    return faults.length ? null : fromFields();
  }

  /** Shows the message beside the field that the pointer names. False if it names none. */
  function complain(pointer, message) {
    if (typeof pointer !== "string") return false;
    if (json.isConnected) {
      fault.show(message, json);
      return true;
    }
    const steps = stepsOf(pointer);
    const found = fields.find(steps);
    // The pointer is worth reading only where it goes deeper than the fields do, as into a field of JSON.
    const reached = found !== fields.find(steps.slice(0, -1));
    found?.complain(reached ? message.replace(`${pointer}: `, "") : message);
    return Boolean(found);
  }

  showFields();
  return { element, toggle: h("label.toggle", asJson, t.asJson), text, complain };
}
