// A tool's schema as fields, or as JSON text. The gateway validates: this only writes down what was typed.

import { fill, h } from "./dom.js";
import { exact } from "./exact.js";
import { parse, stringify } from "./json.js";
import { t } from "./words.js";

const typesOf = (schema) =>
  [schema.type ?? (schema.anyOf ?? schema.oneOf)?.map(typesOf) ?? "JSON"].flat(9).filter((type) => type !== "null");

function field(name, schema, required) {
  const type = typesOf(schema).join(" | ");
  const choices = schema.enum ?? (type === "boolean" ? [true, false] : null);
  const caption = (value) => (typeof value === "string" ? value : stringify(value));
  const option = (value) => h("option", { value: stringify(value) }, caption(value));
  const placeholder = schema.default === undefined ? null : stringify(schema.default);
  const control = choices
    ? h("select", { required }, h("option"), choices.map(option))
    : h(/object|array|JSON/.test(type) ? "textarea" : "input", { required, placeholder, spellcheck: "false" });
  const element = h(
    "label.field",
    h("span", h("code", exact(name)), h("span.muted.small", ` ${type}${required ? ` · ${t.required}` : ""}`)),
    control,
    schema.description && h("span.muted.small", exact(String(schema.description))),
  );
  function entries() {
    if (control.value === "") return [];
    if (type === "string" && !choices) return [[name, control.value]];
    try {
      return [[name, parse(control.value)]];
    } catch {
      if (type.includes("string")) return [[name, control.value]];
      control.focus();
      throw new Error(t.notOfType(name, type));
    }
  }
  return { element, entries };
}

/** `text()` gives the arguments as JSON, or throws an error for the user. */
export function argumentsForm({ properties = {}, required = [] }) {
  const fields = Object.entries(properties).map(([name, schema]) => field(name, schema, required.includes(name)));
  const fromFields = () => stringify(Object.fromEntries(fields.flatMap((each) => each.entries())), 2);
  const json = h("textarea.code", { rows: 8, spellcheck: "false", "aria-label": t.arguments });
  const body = h("div.stack");
  const asJson = h("input", { type: "checkbox", onchange: show });
  function show() {
    try {
      if (asJson.checked) json.value = fromFields();
    } catch {
      json.value ||= "{}";
    }
    fill(body, asJson.checked ? json : fields.map((each) => each.element));
  }
  show();
  return {
    element: body,
    toggle: h("label.toggle", asJson, t.asJson),
    text: () => (asJson.checked ? json.value : fromFields()),
  };
}
