// An answer's text. It shows at once as plain text, and then as the daemon renders its Markdown.

import { call, pause } from "./api.js";
import { h, inSlices } from "./dom.js";
import { keepingSelection } from "./text-places.js";

const LONGEST = 200_000;
const BATCH = 100;
const stale = new Set();
let working = false;

export class Prose {
  element = h(".prose.plain");
  text = "";

  constructor(text) {
    this.add(text);
  }

  add(text) {
    if (!text) return;
    this.text += text;
    // Otherwise the next rendering shows it, a moment from now.
    const { classList, lastChild } = this.element;
    if (classList.contains("plain") && lastChild instanceof Text) lastChild.appendData(text);
    else if (classList.contains("plain")) this.element.append(text);
    if (this.text.length <= LONGEST) stale.add(this);
    else if (!this.element.classList.contains("plain")) this.show(null);
    renderStale();
  }

  replace(text) {
    this.text = "";
    this.show(null);
    this.add(text);
  }

  // `source` is the text that the html was made from. It sends the event "rendered" up the page.
  show(html, source) {
    const fresh = h("template");
    // The one place where markup enters the page. The daemon escapes all that the agent wrote.
    if (html !== null) fresh.innerHTML = html;
    else fresh.content.append(this.text);
    // What has come meanwhile is on the screen already, and may be selected, so it must not vanish.
    if (html !== null && this.element.matches(".plain") && this.text !== source && this.text.startsWith(source)) {
      const last = fresh.content.lastElementChild;
      (last?.matches("p") ? last : fresh.content).append(this.text.slice(source.trimEnd().length));
      fresh.content.normalize();
    }
    // A keyboard must be able to scroll what is too wide.
    fresh.content.querySelectorAll("pre, table").forEach((wide) => (wide.tabIndex = 0));
    this.element.classList.toggle("plain", html === null);
    keepingSelection(this.element, () => patch(this.element, fresh.content));
    this.element.dispatchEvent(new Event("rendered", { bubbles: true }));
  }
}

// Changes only what differs, so that a selection, the focus and a scrolled block of code stay as they are.
function patch(element, fresh) {
  const [present, wanted] = [[...element.childNodes], [...fresh.childNodes]];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) element.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Text && node.data?.startsWith(old.data)) old.appendData(node.data.slice(old.length));
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, node);
    else old.replaceWith(node);
  });
  present.slice(wanted.length).forEach((node) => node.remove());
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
      await inSlices(batch, (prose, at) => {
        const isVoid = prose.text.length > LONGEST || !prose.text.startsWith(texts[at]); // It may be withdrawn.
        prose.show(isVoid ? null : html[at], texts[at]);
      });
    } catch (error) {
      batch.forEach((prose) => (error.passing ? stale.add(prose) : prose.show(null)));
      await pause(500);
    }
    // A long text is rendered less often, so that streaming it costs no more than its length.
    await pause(60 + texts.join("").length / 100);
  }
  working = false;
}
