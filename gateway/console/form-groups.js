// Objects and lists in the arguments form. Each gives `{element, read, faults, find}`.

import { h } from "./dom.js";
import { field } from "./form-field.js";
import { focusFirst, smallButton } from "./form-parts.js";
import { member, same } from "./schema-shapes.js";
import { t } from "./words.js";

const SHOWN_FIELDS = 8;
const LEAST_FOLDED = 4;

const filled = (fields) => fields.filter((each) => each.read() !== undefined);

/** Rows that can be added and removed. `make(start, remove, index)` builds one, and `changed` hears of the rest. */
function rowsOf(starts, make, words, about, changed) {
  const [rows, box] = [[], h("div.items")];
  function add(start) {
    const remove = () => {
      rows.splice(rows.indexOf(row), 1);
      row.element.remove();
      changed?.(rows);
      button.focus();
    };
    const row = make(start, remove, rows.length);
    rows.push(row);
    box.append(row.element);
    changed?.(rows);
    return row;
  }
  const button = smallButton(words, about, () => focusFirst(add().element));
  button.classList.add("add");
  for (const start of starts) add(start);
  return { rows, box, button };
}

function list(shape, value, { form, name, depth, required }) {
  function item(start, remove, index) {
    const [title, schema] = [h("span"), shape.prefixItems?.[index] ?? shape.items];
    return { ...field(schema, start, { form, name, depth: depth + 1, required: true, title, remove }), title };
  }
  function number(rows) {
    for (const [index, row] of rows.entries()) {
      row.title.textContent = t.itemNumber(index + 1);
      row.remover.ariaLabel = `${t.leaveOut}: ${name}, ${row.title.textContent}`;
    }
  }
  const { rows, box, button } = rowsOf(value ?? [], item, t.addItem, name, number);
  function read() {
    const values = rows.map((row) => row.read()).filter((each) => each !== undefined);
    return values.length || required || value?.length === 0 ? values : undefined;
  }
  return {
    element: h("div.list", box, button),
    read,
    faults: () => rows.flatMap((row) => row.faults()),
    // An empty item is not sent, so the gateway does not count it.
    find: ([step, ...rest]) => member(filled(rows), step)?.find?.(rest),
  };
}

/** A field whose name the user gives. */
function freeField(schema, [name = "", value] = [], place) {
  const key = h("input", { spellcheck: "false", autocapitalize: "off" });
  key.value = name;
  const inner = field(schema, value, { ...place, required: true, title: h("span", t.fieldValue) });
  const element = h("div.pair", h("label.argument", h("span.argument-head", t.fieldName), key), inner.element);
  return { ...inner, element, key, name: () => key.value };
}

function object(shape, value, { form, name: own, depth, tag }) {
  const { properties = {}, required = [], dependentRequired = {}, additionalProperties: others } = shape;
  // An optional body has fields that are required only once another is given.
  const dependents = new Set(Object.values(dependentRequired).flat());
  const place = { form, depth: depth + 1 };
  const given = Object.keys(value ?? {});
  const declared = [...new Set([...Object.keys(properties), ...required])];
  const named = declared.map((name) => {
    const at = { ...place, name, required: required.includes(name), dependent: dependents.has(name) };
    const made = field(member(properties, name) ?? others, member(value, name), at);
    // The choice of this shape has said it already.
    made.element.hidden = at.required && name === tag?.[0] && same(made.read(), tag[1]);
    return { ...made, name: () => name };
  });
  const undeclared = Object.entries(value ?? {}).filter(([name]) => !declared.includes(name));
  const free = (start, remove) => freeField(others, start, { ...place, name: own, remove });
  const { rows, box, button } = rowsOf(undeclared, free, t.addField, own);
  const takesOthers = others || shape.patternProperties || (others !== false && !declared.length);

  const isRequired = (each) => required.includes(each.name()) || dependents.has(each.name());
  const ordered = [...named.filter(isRequired), ...named.filter((each) => !isRequired(each))];
  const spare = ordered.slice(SHOWN_FIELDS).filter((each) => !isRequired(each) && !given.includes(each.name()));
  const folded = spare.length < LEAST_FOLDED ? [] : spare;
  const elements = (fields) => fields.map((each) => each.element);
  const element = h(
    "div.fields",
    elements(ordered.filter((each) => !folded.includes(each))),
    folded.length > 0 && h("details", h("summary", t.moreFields(folded.length)), h("div.fields", elements(folded))),
    (takesOthers || rows.length > 0) && h("div.list", box, takesOthers && button),
  );

  function read() {
    const entries = [...named, ...rows].map((each) => [each.name(), each.read()]);
    // The order of keys can be a sort order, so that of the JSON text is kept.
    const order = ([name]) => (given.includes(name) ? given.indexOf(name) : given.length);
    return Object.fromEntries(entries.filter(([, each]) => each !== undefined).sort((a, b) => order(a) - order(b)));
  }

  /** JSON has no way to write a `lossy` fault down. */
  function pairFaults(row) {
    const fault = (text, control, lossy) => [{ show: () => row.complain(text, control), lossy }];
    if (row.read() === undefined) return row.name() ? fault(t.needsValue, undefined, true) : row.faults();
    if (!row.name() && !given.includes("")) return fault(t.needsName, row.key, true);
    const first = [...named, ...rows].find((each) => each.name() === row.name() && each.read() !== undefined);
    return first === row ? row.faults() : fault(t.nameTaken, row.key, true);
  }

  function faults() {
    const needed = new Set(filled(named).flatMap((each) => member(dependentRequired, each.name()) ?? []));
    return [...ordered.flatMap((each) => each.faults(needed.has(each.name()))), ...rows.flatMap(pairFaults)];
  }

  return {
    element,
    read,
    faults,
    find: ([step, ...rest]) => [...rows, ...named].find((each) => each.name() === step)?.find(rest),
  };
}

export const GROUPS = { list, object };
