// The dialog of an action that may take minutes, and whose result must be read.

import { button, perform } from "./actions.js";
import { newId } from "./api.js";
import { errorLine, fill, h, withCode } from "./dom.js";
import { sentence } from "./work-facts.js";

const UNKNOWN = "It is not known whether this was done. Try again: it acts only once.";

export class WorkDialog {
  #requestId = newId();
  #action = null;
  #isActing = false;
  #newestLoad = 0;
  #title = h("h2");
  #content = h(".work-content");
  #progress = h("p.dim", { role: "status" });
  #error = errorLine();
  #output = h("pre", { tabindex: 0, hidden: true });
  #submit = h("button.primary", { disabled: true });
  #leave = button("button", "Cancel", () => this.#element.close());
  #element;

  constructor(title, confirm, ...content) {
    const onsubmit = (event) => (event.preventDefault(), this.#act());
    // The second click of a double click may find another action on the button.
    this.#submit.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
    const buttons = h(".actions", {}, this.#leave, fill(this.#submit, confirm));
    const parts = [this.#title, this.#content, this.#error, this.#output, this.#progress, buttons];
    const onclose = () => this.isOpen || this.#element.remove();
    this.#element = h("dialog.card.work", { onclose }, h("form.padded", { onsubmit }, parts));
    this.#element.addEventListener("click", ({ target }) => target.closest("a[href^='#']") && this.#element.close());
    this.show(title, content);
  }

  get isOpen() {
    return this.#element.open;
  }

  // A dialog that was closed while its request ran comes back with the result.
  show(title, ...content) {
    this.#title.textContent = this.#element.ariaLabel = title;
    fill(this.#content, content);
    this.#open();
  }

  // `action` is given an id for its request, which stays the same until the daemon has answered.
  offer(action, { confirm, progress = "" } = {}) {
    this.#action = action && { run: action, progress };
    this.#submit.disabled = !action;
    if (confirm) this.#submit.textContent = confirm;
  }

  // Nothing can be confirmed until `read` has found the target and `draw` has shown it.
  async load(read, draw) {
    const turn = ++this.#newestLoad;
    this.offer(null);
    this.#progress.textContent = "Looking…";
    const [found, failure] = await read().then((value) => [value], (error) => [null, error]);
    if (turn !== this.#newestLoad) return;
    this.#progress.textContent = "";
    if (failure) this.explain(failure.message);
    else draw(found);
  }

  // What follows the first line is some program's output.
  explain(message) {
    const [, first, rest] = /^(.*)\n*([^]*)$/.exec(message);
    fill(this.#error, message && withCode(sentence(rest ? `${first}\n` : first)));
    Object.assign(this.#output, { hidden: !rest, textContent: rest });
    this.#output.scrollTop = this.#output.scrollHeight;
  }

  finish(title, ...content) {
    this.offer(null);
    this.#submit.hidden = true;
    this.#leave.textContent = "Close";
    this.show(title, h(".work-content", { role: "status" }, content));
    this.#leave.focus();
  }

  close() {
    this.#element.close();
  }

  #open() {
    if (!this.isOpen) document.body.appendChild(this.#element).showModal();
  }

  async #act() {
    if (!this.#action || this.#isActing) return;
    const { run, progress } = this.#action;
    this.#isActing = this.#content.inert = true;
    this.#submit.focus();
    this.explain("");
    this.#progress.textContent = progress;
    this.#leave.textContent = "Close"; // Closing does not take the request back.
    await perform(this.#submit, this.#error, async () => {
      try {
        await run(this.#requestId);
        this.#requestId = newId();
      } catch (error) {
        const isInDoubt = error.passing || error.isHostAway;
        if (!isInDoubt) this.#requestId = newId();
        this.#open();
        this.explain(isInDoubt ? `${sentence(error.message)} ${UNKNOWN}` : error.message);
      }
    });
    this.#progress.textContent = "";
    this.#isActing = this.#content.inert = false;
  }
}
