// Attaching files to a message, and saving those that the gateway holds.

import { fill, h, icon } from "./dom.js";
import { exact } from "./exact.js";
import { problemBox } from "./parts.js";
import { locale, t } from "./words.js";

const UNITS = ["byte", "kilobyte", "megabyte", "gigabyte"];
const SAVING_MS = 60_000;

function size(bytes) {
  const step = Math.min(Math.floor(Math.log2(bytes || 1) / 10), UNITS.length - 1);
  const options = { style: "unit", unit: UNITS[step], unitDisplay: step ? "short" : "long", maximumFractionDigits: 1 };
  return (bytes / 1024 ** step).toLocaleString(locale, options);
}

const caption = (file) => [icon("file"), h("span", exact(file.name)), h("span.muted", size(file.size))];

/** A plain link would not carry the credential. */
const save = async ({ id, name, url }, client) => saveAs(await client.download(`v1/files/${id}${new URL(url).search}`), name);

export function saveAs(content, name) {
  // With its own type, a file opened from this address would be a page of the console's origin.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}

export function fileButtons(files, client) {
  const status = h("div");
  const press = (file) => save(file, client).then(() => fill(status), (error) => fill(status, problemBox(error.message)));
  const button = (file) => h("button.file", { type: "button", title: t.download, onclick: () => press(file) }, caption(file));
  return h("div.files", files.map(button), status);
}

/** The files of the message that is being written. Each is uploaded as soon as it is chosen. */
export class Attachments {
  #chosen = new Map();

  constructor(client, complain) {
    Object.assign(this, { client, complain });
    const picker = h("input", { type: "file", multiple: true, hidden: true });
    picker.addEventListener("change", () => {
      for (const file of picker.files) this.#add(file);
      picker.value = "";
    });
    const attributes = { type: "button", title: t.attach, "aria-label": t.attach, onclick: () => picker.click() };
    this.button = [picker, h("button.icon", attributes, icon("file"))];
    this.element = h("div.files");
  }

  get any() {
    return this.#chosen.size > 0;
  }

  /** Waits for the uploads. Null if one of them fails, since the message may make no sense without it. */
  async ids() {
    const ids = await Promise.all(this.#chosen.values());
    return ids.includes(null) ? null : ids;
  }

  /** Returns a function that puts them back. */
  take() {
    const taken = [...this.#chosen];
    this.#chosen.clear();
    fill(this.element);
    return () => taken.forEach(([chip, id]) => this.#show(chip, id));
  }

  #add(file) {
    const body = new FormData();
    body.append("file", file);
    const remove = () => this.#chosen.delete(chip) && chip.remove();
    const chip = h("button.file", { type: "button", title: t.remove, "aria-busy": "true", onclick: remove }, caption(file), "×");
    const uploaded = ({ id }) => {
      chip.removeAttribute("aria-busy");
      return id;
    };
    const failed = (error) => {
      remove();
      this.complain(error);
      return null;
    };
    this.#show(chip, this.client.request("v1/files", { body }).then(uploaded, failed));
  }

  #show(chip, id) {
    this.#chosen.set(chip, id);
    this.element.append(chip);
  }
}
