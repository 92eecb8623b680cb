// Reads a JSON Schema as the shapes that a value may take. It looks one level deep, so recursion costs nothing.

import { stringify } from "./json.js";

const MOST_SHAPES = 200;

/** Not a list, and not a number that keeps its digits. */
export const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;

/** Only its own: a field may be called `constructor`. */
export const member = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);

export const same = (one, other) => stringify([one]) === stringify([other]);

export const stepsOf = (pointer) =>
  pointer.split("/").slice(1).map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));

/** What fits both. Where they differ in words, `near` speaks. */
function both(far, near) {
  const shape = { ...far, ...near };
  const inBoth = (name) => far[name] && near[name];
  if (inBoth("required")) shape.required = [...far.required, ...near.required];
  if (inBoth("items")) shape.items = { allOf: [far.items, near.items] };
  if (inBoth("enum")) shape.enum = near.enum.filter((value) => far.enum.some((other) => same(value, other)));
  if (inBoth("properties")) {
    const joined = (name) => [name, { allOf: [member(far.properties, name), member(near.properties, name)] }];
    shape.properties = Object.fromEntries(Object.keys({ ...far.properties, ...near.properties }).map(joined));
  }
  const family = ({ type }) => (type === "integer" ? "number" : type);
  const clash = inBoth("type") && family(far) !== family(near);
  return clash || shape.enum?.length === 0 ? [] : [shape];
}

const crossed = (fars, nears) => fars.flatMap((far) => nears.flatMap((near) => both(far, near))).slice(0, MOST_SHAPES);

function expand(schema, root, followed) {
  if (!isObject(schema)) return [{}];
  const { $ref, allOf = [], anyOf, oneOf, type, ...own } = schema;
  if ("const" in own) own.enum = [own.const];
  const inner = (each) => expand(each, root, followed);
  const parts = [...allOf.map(inner), ...[anyOf, oneOf].filter(Boolean).map((each) => each.flatMap(inner))];
  if ($ref && !followed.includes($ref)) {
    const steps = stepsOf($ref);
    const named = { called: steps.at(-1) };
    const target = expand(steps.reduce(member, root), root, [...followed, $ref]);
    parts.unshift(target.length === 1 ? [{ ...target[0], ...named }] : target);
  }
  return [...parts, type ? [type].flat().map((each) => ({ ...own, type: each })) : [own]].reduce(crossed);
}

function kindOf(shape) {
  if (shape.enum) return "choice";
  if (["binary", "byte", "base64"].includes(shape.format) || shape.contentEncoding === "base64") return "file";
  const type = shape.type ?? (shape.properties || shape.additionalProperties ? "object" : shape.items && "array");
  return { string: "text", integer: "number", number: "number", object: "object", array: "list" }[type] ?? "json";
}

/** `{shapes, nullable, description}`. Each shape has a `kind`, and lists of choices are joined into one. */
export function shapesOf(schema, root) {
  const all = expand(schema, root, []);
  const nullable = all.some((shape) => (shape.enum ? shape.enum.includes(null) : shape.type === "null"));
  const found = all
    .filter((shape) => shape.type !== "null")
    .map((shape) => (shape.type === "boolean" ? { enum: [true, false], ...shape } : shape))
    .map((shape) => ({ ...shape, kind: kindOf(shape) }));
  const choices = found.filter((shape) => shape.enum);
  const values = [...new Set(choices.flatMap((shape) => shape.enum))].filter((value) => value !== null);
  const shapes = [...found.filter((shape) => !shape.enum), ...(values.length ? [{ ...choices[0], enum: values }] : [])];
  const shared = found.every((shape) => shape.description === found[0].description) && found[0]?.description;
  return { shapes: shapes.length ? shapes : [{ kind: "json" }], nullable, description: shared || schema?.description };
}

/** The fields that can have only one value, as pairs. They tell one kind of object from another. */
export const tagsOf = (shape, root) =>
  Object.entries(shape.properties ?? {}).flatMap(([name, schema]) => {
    const { shapes } = shapesOf(schema, root);
    return shapes.length === 1 && shapes[0].enum?.length === 1 ? [[name, shapes[0].enum[0]]] : [];
  });

/** Above zero if the shape's control can hold the value, and higher the better it suits. */
function fit(shape, value, root) {
  const text = typeof value === "string";
  switch (shape.kind) {
    case "choice":
      return shape.enum.some((each) => same(each, value)) ? 4 : 0;
    case "file":
      return text ? 2 + 2 * value.startsWith("file:") : 0;
    case "text":
      return text ? 3 : 0;
    case "number":
      // What was mistyped in a number's field comes back from JSON as text.
      return text ? 0.5 : /^-?\d/.test(stringify(value)) ? 3 : 0;
    case "list":
      return Array.isArray(value) ? 3 : 0;
    case "object": {
      if (!isObject(value)) return 0;
      const tags = tagsOf(shape, root).filter(([name, tag]) => same(member(value, name), tag));
      const known = Object.keys(value).filter((name) => member(shape.properties, name));
      const missing = (shape.required ?? []).filter((name) => !Object.hasOwn(value, name));
      return 2 + 100 * tags.length + known.length + 1 / (1 + missing.length);
    }
    default:
      return 1;
  }
}

export function bestShape(shapes, value, root) {
  const fits = shapes.map((shape) => fit(shape, value, root));
  const best = Math.max(...fits);
  return best ? shapes[fits.indexOf(best)] : undefined;
}
