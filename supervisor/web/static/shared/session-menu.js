// Rename, archive and delete, for a row of the overview and for a session's heading.

import { askFirst, button, perform, toast } from "./actions.js";
import { call, get, sessionPath, withQuery } from "./api.js";
import { errorLine, fill, h, labelled, withCode } from "./dom.js";
import { capital, exact, titleOf } from "./format.js";
import { sentence } from "./work-facts.js";

const LONG = { seconds: 300 }; // A large worktree takes a while to remove or to remake.

// `session` is a summary, or a function that gives the latest. `more(session)` gives further `[label, action]` pairs.
// `onDone` is called with "renamed", "archived", "unarchived" or "deleted".
export function sessionMenu(session, { more = () => [], onDone = () => {} } = {}) {
  const latest = () => (typeof session === "function" ? session() : session);
  const menu = h(".card.menu", { popover: "auto", role: "menu", onbeforetoggle, onkeydown });
  const opener = h("button.menu-button", { type: "button", "aria-haspopup": "menu", "aria-expanded": "false" }, "⋯");
  const element = h(".session-menu", {}, Object.assign(opener, { popoverTargetElement: menu }), menu);
  const update = (changed) => {
    if (typeof session !== "function") session = changed;
    opener.ariaLabel = `Actions for ${titleOf(latest())}`;
  };

  function onbeforetoggle({ newState }) {
    opener.ariaExpanded = String(newState === "open");
    if (newState !== "open") return;
    const shown = latest();
    const own = [
      ["Rename…", rename],
      shown.archived ? ["Unarchive", unarchive] : ["Archive…", archive],
      ["Delete…", remove],
    ].map(([label, action]) => [label, () => action(shown).then((done) => done && onDone(done))]);
    fill(menu, [...more(shown), ...own].map(item)).firstChild.autofocus = true;
    place(menu, opener.getBoundingClientRect());
  }

  function item([label, action]) {
    async function choose() {
      const error = errorLine();
      menu.hidePopover();
      opener.focus();
      await perform(opener, error, action);
      if (error.textContent) toast(error);
    }
    return button("button", label, choose, { role: "menuitem" });
  }

  function onkeydown(event) {
    if (event.key === "Tab") return menu.hidePopover();
    const [items, step] = [[...menu.children], { ArrowDown: 1, ArrowUp: -1 }[event.key]];
    if (!step) return;
    event.preventDefault();
    items.at((items.indexOf(event.target) + step) % items.length).focus();
  }

  update(session);
  return Object.assign(element, { update });
}

// It opens towards the middle of the screen, where there is room.
function place(menu, { top, bottom, right }) {
  const [above, below] = top > innerHeight / 2 ? ["auto", `${innerHeight - top}px`] : [`${bottom}px`, "auto"];
  menu.style.inset = `${above} ${innerWidth - right}px ${below} auto`;
}

function rename(session) {
  const title = h("input", { maxlength: 200, value: session.title, onfocus: () => title.select() });
  return askFirst({
    title: "Rename the session",
    body: [labelled("Title", title), h("p.dim", {}, "With no title, it is called after its first message.")],
    confirm: "Rename",
    action: () => call("PATCH", sessionPath(session.id), { title: title.value.trim() }).then(() => "renamed"),
  });
}

export async function archive(session) {
  let answer;
  const attempt = async (force, query) =>
    (answer = await call("POST", withQuery(sessionPath(session.id, "archive"), query), { force }, LONG));
  if (!(await afterAsking(session, "archive", "archive", attempt))) return;
  toast(`Archived “${titleOf(session)}”. `, answer.detail && sentence(answer.detail));
  return "archived";
}

async function unarchive(session) {
  const { detail } = await call("POST", sessionPath(session.id, "unarchive"), null, LONG);
  toast(`“${titleOf(session)}” is back in the list. `, detail);
  return "unarchived";
}

async function remove(session) {
  const attempt = (force, query) =>
    call("DELETE", withQuery(sessionPath(session.id), { force, ...query }), null, LONG).catch((error) => {
      if (error.status !== 404) throw error; // An earlier attempt may have lost only its answer.
    });
  if (!(await afterAsking(session, "remove", "delete", attempt))) return;
  toast(`Deleted “${titleOf(session)}”.`);
  return "deleted";
}

// The daemon says what the action would do, and refuses it if that has changed since.
async function afterAsking(session, action, verb, attempt) {
  const list = h("ul.effects");
  let key;
  async function look() {
    const found = await get(sessionPath(session.id, "effects"), { action });
    fill(list, found.effects.map((effect) => h("li", {}, withCode(exact(effect)))));
    ({ key } = found);
  }
  const asSeen = (force) => attempt(force, { if_effects: key });
  async function act() {
    try {
      return { refusal: await refusalOf(asSeen) };
    } catch (error) {
      if (error.code === "changed") await look();
      throw error;
    }
  }
  await look();
  const confirm = capital(verb);
  const body = [h("p", {}, `“${titleOf(session)}”`), list];
  const [title, isDangerous] = [`${confirm} this session?`, verb === "delete"];
  const result = await askFirst({ title, body, confirm, isDangerous, action: act });
  return result && (!result.refusal || askToForce(session, verb, result.refusal, asSeen));
}

// It gives the daemon's reason if only force would help, and throws any other failure.
async function refusalOf(attempt) {
  try {
    await attempt(false);
  } catch (error) {
    if (!error.message.endsWith("--force")) throw error;
    return error.message.replace(/,? or \w+ it with --force$/, "");
  }
}

// The box must be ticked, so that no second click or second Enter can discard work.
function askToForce(session, verb, refusal, attempt) {
  const reason = refusal.replace(`session ${session.id} `, `“${titleOf(session)}” `);
  const consent = h("label.tick", {}, h("input", { type: "checkbox", required: true }), "Discard that work for good");
  return askFirst({
    title: "This would lose work",
    body: [h("p", {}, withCode(`${reason}.`)), consent],
    confirm: `Discard and ${verb}`,
    isDangerous: true,
    action: () => attempt(true).then(() => true),
  });
}
