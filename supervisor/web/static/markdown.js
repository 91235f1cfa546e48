// An answer's text. It shows at once as plain text, and then as the daemon renders its Markdown.

import { call, pause } from "./api.js";
import { h } from "./dom.js";

const LONGEST = 200_000;
const BATCH = 100;
const stale = new Set();
let working = false;

export class Prose {
  element = h(".prose.plain");
  text = "";
  #unrendered = document.createTextNode("");

  constructor(text) {
    this.element.append(this.#unrendered);
    this.add(text);
  }

  add(text) {
    this.text += text;
    // Otherwise the next rendering shows it, a moment from now.
    if (this.element.classList.contains("plain")) this.#unrendered.appendData(text);
    if (this.text.length <= LONGEST) stale.add(this);
    else if (!this.element.classList.contains("plain")) this.show(null);
    renderStale();
  }

  show(html) {
    this.element.classList.toggle("plain", html === null);
    // The one place where markup enters the page. The daemon escapes all that the agent wrote.
    if (html !== null) this.element.innerHTML = html;
    else this.element.replaceChildren((this.#unrendered = document.createTextNode(this.text)));
  }
}

async function renderStale() {
  if (working) return;
  working = true;
  await pause(0);
  while (stale.size) {
    let room = LONGEST;
    stale.forEach((prose) => prose.text.length > LONGEST && stale.delete(prose));
    const batch = [...stale].slice(0, BATCH).filter((prose) => (room -= prose.text.length) >= 0);
    const texts = batch.map((prose) => (stale.delete(prose), prose.text));
    try {
      const { html } = await call("POST", "/v1/render", { texts });
      batch.forEach((prose, index) => prose.show(prose.text.length > LONGEST ? null : html[index]));
    } catch (error) {
      batch.forEach((prose) => (error.passing ? stale.add(prose) : prose.show(null)));
      await pause(500);
    }
    // A long text is rendered less often, so that streaming it costs no more than its length.
    await pause(60 + texts.join("").length / 100);
  }
  working = false;
}
