// The box in which a message is written. What is in it survives a reload and a failed send.

import { randomId } from "./client.js";
import { h } from "./dom.js";
import { Attachments } from "./files.js";
import { t } from "./words.js";

export class Composer {
  /** The latest message that may not have arrived. Sent again unchanged, it has the same key, and so is safe. */
  #attempt;

  /** `say(message, key)` sends. `draft` has `get()` and `set(value)`. */
  constructor(client, draft, say, complain) {
    Object.assign(this, { draft, say, complain });
    this.input = h("textarea", { rows: 1, placeholder: t.message, "aria-label": t.message, oninput: () => this.#save() });
    this.button = h("button.primary", t.send);
    this.attachments = new Attachments(client, complain);
    const submit = (event) => {
      event.preventDefault();
      this.send(this.input.value);
    };
    this.input.addEventListener("keydown", (event) => {
      // Enter also picks a word in a Chinese input method, where Safari only tells by the key code.
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229) submit(event);
    });
    this.element = [this.attachments.element, h("form.composer", { onsubmit: submit }, this.attachments.button, this.input, this.button)];
    ({ text: this.input.value = "", attempt: this.#attempt } = draft.get() ?? {});
  }

  /** Send keeps its place while it cannot be used, so a double click hits nothing else. */
  draw(isBusy, latest) {
    this.#setBusy(isBusy);
    const attempt = this.#attempt;
    if (attempt && latest?.userMessage === attempt.text && latest.traceId !== attempt.follows) {
      // It did arrive, though its answer did not.
      if (this.input.value === attempt.text) this.input.value = "";
      if (attempt.failed) this.complain(null);
      this.#attempt = undefined;
      this.#save();
    }
    this.latest = latest;
  }

  async send(text) {
    const files = this.attachments.any ? await this.attachments.ids() : [];
    if (!files || !(text.trim() || files.length) || this.isBusy) return;
    const isRetry = this.#attempt?.text === text && this.#attempt.files === files.join();
    const attempt = isRetry ? this.#attempt : { text, files: files.join(), key: randomId(), follows: this.latest?.traceId };
    const putBack = this.attachments.take();
    this.#attempt = attempt;
    this.#setBusy(true);
    if (this.input.value === text) this.input.value = "";
    this.draft.set({ text, attempt });
    this.input.focus();
    try {
      await this.say({ userMessage: text, files }, attempt.key);
      this.#attempt = undefined;
    } catch (error) {
      attempt.failed = true;
      this.input.value = [text, this.input.value].filter(Boolean).join("\n");
      putBack();
      this.complain(error);
    }
    this.#save();
  }

  #setBusy(isBusy) {
    this.isBusy = isBusy;
    this.button.setAttribute("aria-disabled", isBusy);
  }

  #save() {
    this.draft.set(this.input.value ? { text: this.input.value, attempt: this.#attempt } : undefined);
  }
}
