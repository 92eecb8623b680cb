// One named value of the arguments form: its label, its control or its inner fields, and what is wrong with it.

import { fill, h } from "./dom.js";
import { exact } from "./exact.js";
import { caption, CONTROLS } from "./form-controls.js";
import { GROUPS } from "./form-groups.js";
import { description, faultLine, focusFirst, newId, smallButton } from "./form-parts.js";
import { bestShape, shapesOf, tagsOf } from "./schema-shapes.js";
import { t } from "./words.js";

// A required object opens by itself only so deep, since it may require another like it.
const OPEN_DEPTH = 3;

const typeName = (shape) =>
  ({ file: "file", json: "JSON", list: "array", object: "object" })[shape.kind] ?? shape.type ?? "enum";

function shapeName(shape, root) {
  if (shape.enum) return shape.enum.slice(0, 4).map(caption).join(" | ") + (shape.enum.length > 4 ? " …" : "");
  const [tag] = tagsOf(shape, root);
  const names = Object.keys(shape.properties ?? {});
  const outline = names.length ? `{ ${(shape.required ?? names).slice(0, 4).join(", ")} }` : typeName(shape);
  return tag ? caption(tag[1]) : (shape.title ?? shape.called ?? outline);
}

/** Shapes that would have one name are told apart by their schemas' names, or else by their places. */
function shapeNames(shapes, root) {
  const names = shapes.map((shape) => shapeName(shape, root));
  const shared = (name) => names.indexOf(name) !== names.lastIndexOf(name);
  const mark = (name, index) => [shapes[index].called, index + 1].find((each) => each && each !== name);
  return names.map((name, index) => (shared(name) ? `${name} (${mark(name, index)})` : name));
}

/**
 * `place` has `form`, `name`, `depth` and `required`, and may have a `title` to show and a function to `remove` it.
 * `faults()` lists what keeps it from being sent, and `find(steps)` gives the deepest field on that path.
 */
export function field(schema, value, place) {
  const { form, name, depth, required, remove } = place;
  const { shapes, nullable, description: about } = shapesOf(schema, form.root);
  const isNull = nullable && value === null;
  if (isNull) value = undefined;
  let given = value === undefined ? undefined : bestShape(shapes, value, form.root);
  // A value from the JSON text that suits no shape must still be shown.
  if (value !== undefined && !given) shapes.push((given = { kind: "json" }));

  const [id, fault, body] = [newId(), faultLine(), h("div.argument-body")];
  const title = place.title ?? h("code", exact(name));
  const types = [...new Set(shapes.map(typeName))].join(" | ");
  const format = shapes.length === 1 && shapes[0].kind === "text" && shapes[0].format;
  const label = h(
    shapes.length === 1 && GROUPS[shapes[0].kind] ? "span.argument-name" : "label.argument-name",
    { id: `${id}-name` },
    title,
    h("span.muted", " ", types, format && [" · ", exact(format)]),
    required && !remove && h("span.needed", ` · ${t.required}`),
    !required && place.dependent && h("span.needed", ` · ${t.requiredWithOthers}`),
  );
  const notes = about && description(String(about), name);
  if (notes) notes.id = `${id}-about`;
  const describedBy = [fault.element.id, notes?.id].filter(Boolean).join(" ");
  // Each shape keeps what was typed in it while another is chosen.
  const editors = new Map();
  let editor;

  function build(shape) {
    const tag = picker ? tagsOf(shape, form.root)[0] : undefined;
    const inner = { ...place, complain, tag, required: required || Boolean(picker) };
    const made = (CONTROLS[shape.kind] ?? GROUPS[shape.kind])(shape, shape === given ? value : undefined, inner);
    if (!made.control) made.element.role = "group";
    else if (required && !remove) made.control.ariaRequired = true;
    const target = made.control ?? made.element;
    target.setAttribute("aria-describedby", describedBy);
    if (picker) target.ariaLabel = `${name}: ${shapeName(shape, form.root)}`;
    else if (made.control) label.htmlFor = target.id = id;
    else target.setAttribute("aria-labelledby", label.id);
    return made;
  }

  function show(shape) {
    if (shape && !editors.has(shape)) editors.set(shape, build(shape));
    editor = editors.get(shape);
    fault.clear();
    fill(body, picker, editor?.element);
    if (opener) fill(opener, editor ? t.leaveOut : t.fillIn).ariaLabel = `${opener.textContent}: ${name}`;
  }

  function complain(text, control = editor?.control ?? picker ?? opener) {
    if (nothing?.checked) control = nothing;
    fault.show(text, control || element);
  }

  function toggle() {
    if (nothing) nothing.checked = body.hidden = false;
    show(editor ? undefined : shapes[0]);
    if (editor) focusFirst(body);
  }

  const picker =
    shapes.length > 1 &&
    h(
      "select",
      { id, "aria-describedby": describedBy, onchange: () => show(shapes[picker.selectedIndex - 1]) },
      h("option", { value: "" }, required ? t.pickOne : t.leftOut),
      shapeNames(shapes, form.root).map((words) => h("option", words)),
    );
  const onDemand = !picker && shapes[0].kind === "object" && !remove && !(required && depth <= OPEN_DEPTH);
  const opener = onDemand && smallButton(t.fillIn, name, toggle);
  const onchange = () => {
    body.hidden = nothing.checked;
    fault.clear();
  };
  const offersNull = isNull || (nullable && (depth > 1 || form.sendsNull));
  const nullBox = { type: "checkbox", checked: isNull, "aria-label": `null: ${name}`, onchange };
  const nothing = offersNull ? h("input", nullBox) : null;
  const remover = remove && smallButton(t.leaveOut, name, remove);
  const head = h("div.argument-head", label, nothing && h("label.toggle", nothing, "null"), opener, remover);
  const nests = shapes.some((shape) => GROUPS[shape.kind]);
  // What is wrong with a group is said at its top, since its end may be a screen away.
  const parts = nests ? [fault.element, body] : [body, fault.element];
  const element = h("div.argument", { tabindex: nests && -1 }, head, notes, parts);
  if (picker) {
    label.htmlFor = id;
    picker.selectedIndex = shapes.indexOf(given) + 1;
  }
  body.hidden = isNull;
  show(given ?? (picker || opener ? undefined : shapes[0]));

  const read = () => (nothing?.checked ? null : editor?.read());
  function faults(needed) {
    if (nothing?.checked) return [];
    const text = editor?.fault?.() || ((needed || (required && !remove)) && read() === undefined && t.needsValue);
    return text ? [{ show: () => complain(text) }] : (editor?.faults?.() ?? []);
  }
  const find = (steps) => (steps.length && !nothing?.checked && editor?.find?.(steps)) || self;
  const self = { element, remover, read, faults, find, complain };
  return self;
}
