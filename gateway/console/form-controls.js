// The controls for single values. Each gives `{element, control, read, fault}`, and reads as undefined while empty.

import { request } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { exact } from "./exact.js";
import { parse, stringify } from "./json.js";
import { same } from "./schema-shapes.js";
import { t } from "./words.js";

const NUMBER = /^\s*-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?\s*$/;
const PROSE = /(body|comment|content|description|markdown|message|notes?|prompt|script|sql|template|text)$/i;
const MOST_ROWS = 12;

export const caption = (value) => (typeof value === "string" && value ? value : stringify(value));

export function parsed(text) {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}

function hint(shape) {
  if (shape.default != null && shape.default !== "") return t.byDefault(caption(shape.default));
  return shape.examples?.[0] == null ? null : t.forExample(caption(shape.examples[0]));
}

/** Until it is edited it gives `value` itself, which may be empty text or hold line ends that a control would change. */
function typedInto(control, value, shown, convert) {
  const placeholder = control.placeholder;
  control.value = value === undefined ? "" : shown(value);
  control.spellcheck = false;
  control.autocapitalize = "off";
  if (value === "") control.placeholder = t.emptyText;
  control.addEventListener("input", () => {
    value = control.value === "" ? undefined : convert(control.value);
    control.placeholder = placeholder;
  });
  return { element: control, control, read: () => value };
}

/** For browsers that cannot size a field to its content. */
function growing(editor, least) {
  const { control } = editor;
  const grow = () => (control.rows = Math.min(Math.max(least, control.value.split("\n").length), MOST_ROWS));
  control.addEventListener("input", grow);
  grow();
  return editor;
}

function plainText(shape, value, { name }) {
  const tall = Boolean(shape.contentMediaType) || (PROSE.test(name) && !shape.format && !shape.pattern);
  // Any text may have several lines, but in a field that shows one, Enter does as it does in every form.
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || control.rows > 1) return;
    event.preventDefault();
    control.form.requestSubmit();
  }
  const attributes = { placeholder: hint(shape), title: !tall && t.newLineHint, onkeydown };
  const control = h(tall ? "textarea.tall" : "textarea", attributes);
  return growing(typedInto(control, value, String, String), tall ? 3 : 1);
}

const isSecret = (shape, { form, name }) => shape.format === "password" || form.secret?.includes(name);
const passwordBox = (shape) => h("input", { type: "password", autocomplete: "new-password", placeholder: hint(shape) });

function number(shape, value, place) {
  const control = isSecret(shape, place) ? passwordBox(shape) : h("input", { placeholder: hint(shape) });
  const editor = typedInto(control, value, String, (typed) => (NUMBER.test(typed) ? parse(typed) : typed));
  return { ...editor, fault: () => control.value && !NUMBER.test(control.value) && t.needsNumber };
}

function json(shape, value) {
  const control = h("textarea.code", { placeholder: hint(shape) ?? t.textOrJson });
  const meantAsJson = (typed) => /^\s*["[{]/.test(typed);
  const isText = (typed) => parsed(typed) === undefined;
  const bare = typeof value === "string" && isText(value) && !meantAsJson(value);
  const shown = () => (bare ? value : stringify(value, 2));
  const editor = growing(typedInto(control, value, shown, (typed) => (isText(typed) ? typed : parse(typed))), 1);
  return { ...editor, fault: () => meantAsJson(control.value) && isText(control.value) && t.needsJson };
}

function choice(shape, value, { required }) {
  const blank = required ? t.pickOne : shape.default == null ? t.leftOut : t.byDefault(caption(shape.default));
  const control = h("select", h("option", { value: "" }, blank), shape.enum.map((each) => h("option", caption(each))));
  const only = required && shape.enum.length === 1;
  control.selectedIndex = only ? 1 : shape.enum.findIndex((each) => same(each, value)) + 1;
  return { element: control, control, read: () => shape.enum[control.selectedIndex - 1] };
}

/** Puts a button beside the editor that uploads a file and writes its `file:ID` there. */
function withUpload(editor, { form, name, complain }) {
  const { control } = editor;
  const status = h("div.chosen-file.muted.small", { role: "status" });
  const picker = h("input", { type: "file", hidden: true, onchange: () => picker.files[0] && choose(picker.files[0]) });
  const show = (words) => fill(status, words && [icon("file"), h("span", exact(words))]);
  let latest, failure;

  function choose(chosen) {
    const body = new FormData();
    body.append("file", chosen);
    picker.value = "";
    put("");
    show(t.uploadingFile(chosen.name));
    const uploaded = ({ id }) => {
      form.fileNames.set(`file:${id}`, chosen.name);
      if (latest === upload) put(`file:${id}`);
    };
    const failed = (error) => {
      if (latest !== upload) return;
      show();
      complain((failure = error.message));
    };
    const upload = (latest = request("v1/files", { body }).then(uploaded, failed));
    form.uploads.push(upload);
  }

  function put(handle) {
    control.value = handle;
    control.dispatchEvent(new Event("input", { bubbles: true }));
  }

  control.addEventListener("input", () => {
    latest = failure = null;
    show(form.fileNames.get(control.value));
  });
  show(form.fileNames.get(control.value));
  const attributes = { type: "button", "aria-label": `${t.pickFile}: ${name}`, onclick: () => picker.click() };
  const element = h("div", h("div.actions", control, h("button", attributes, t.pickFile), picker), status);
  // A call must not leave without the file that was chosen for it.
  return { ...editor, element, fault: () => failure };
}

const file = (shape, value, place) =>
  withUpload(typedInto(h("input", { placeholder: t.fileOrBase64 }), value, String, String), place);

function text(shape, value, place) {
  // A password field would drop the line ends of a pasted key.
  const hasLines = shape.contentMediaType || /key|cert|pem/i.test(place.name);
  if (isSecret(shape, place) && !hasLines) return typedInto(passwordBox(shape), value, String, String);
  const editor = plainText(shape, value, place);
  return place.form.bodyTakesFile && place.name === "body" && place.depth === 1 ? withUpload(editor, place) : editor;
}

export const CONTROLS = { text, number, json, choice, file };
