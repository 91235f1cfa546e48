// The top of a session's pages: what it is, how it stands, its settings, its menu and the tabs.

import { actionButton, button } from "./actions.js";
import { connection } from "./api.js";
import { empty, h, redrawer } from "./dom.js";
import { cost, exact, facts, folderOf, hindrance, providerName, state, titleOf } from "./format.js";
import { hostOf, onHost } from "./hosts.js";
import { link, sessionLink } from "./routes.js";
import { sessionMenu } from "./session-menu.js";
import { changeSettings } from "./settings.js";
import { resume, workMenu } from "./work-actions.js";
import { lineCounts, worded } from "./work-facts.js";

const ARCHIVED = "This session is archived. A new message brings it back.";

// `tab` is "conversation", "changes" or "walls". `update` takes the session's snapshot.
export function sessionHeading(id, tab, signal) {
  let [session, isAway, menu] = [null, false, null];
  const [title, badge, problem] = [h("h1"), h("span.badge", { role: "status" }), h("p.problem")];
  const settings = button("button.settings", "", () => changeSettings(session, signal).then((changed) => {
    if (changed) update(changed);
  }), { title: "Change the agent, the model or the mode", "aria-haspopup": "dialog" });
  const [top, about] = [h(".top", {}, title, badge), h("p.about.dim")];
  const drawAbout = redrawer(about, aboutLine);
  const failure = h("span.error", { role: "alert" });
  const tryNow = actionButton("button.link", "Try now", failure, () => resume(id));
  const drawProblem = redrawer(problem, ([text, isPaused]) =>
    text && [worded(exact(text)), isPaused && [" ", tryNow, " ", failure]]);
  const tabLink = (name, label, ...parts) =>
    h("a", { href: link(["s", id, ...parts]), "aria-current": name === tab && "page" }, label);
  const tabs = h("nav.tabs", { "aria-label": "Session" },
    tabLink("conversation", "Conversation"), tabLink("changes", "Changes", "changes"),
    tabLink("walls", "Walls", "walls"));

  let isHostAway = false;

  function draw() {
    const [kind, words] = state(session);
    const isUnknown = (isAway || isHostAway) && kind !== "idle" && kind !== "failed";
    badge.className = `badge ${isUnknown ? "unknown" : kind}`;
    write(badge, isUnknown ? "State unknown" : words);
    write(title, (title.title = titleOf(session)));
    const trouble = facts(session.error, session.paused?.reason ?? hindrance(session), session.archived && ARCHIVED);
    drawProblem([trouble, Boolean(session.paused)]);
    const { model, permission_mode: mode } = session.settings;
    const chosen = facts(providerName(session.provider), model ?? "default model", `${mode ?? "default"} mode`);
    write(settings, exact(chosen));
    const { branch, changes, parent, forked_from: original, pull_request: pull } = session;
    const [folder, project] = [folderOf(session), session.project].map((name) => name && onHost(hostOf(id), name));
    drawAbout({ folder, project, branch, changes, parent, original, pull, spent: cost(session) });
  }

  function update(changed) {
    [session, isHostAway] = [changed, false];
    const onDone = (what) => what === "deleted" && location.replace("#/");
    menu ??= top.appendChild(sessionMenu(session, { onDone, more: workMenu }));
    menu.update(session);
    draw();
  }

  connection.addEventListener("change", ({ detail }) => {
    isAway = detail === "down";
    if (session) draw();
  }, { signal });
  const element = h("header.column.session-heading", {}, top, about, problem, h(".foot", {}, tabs, settings));
  return { element, update, noteHostAway: () => ((isHostAway = true), session && draw()) };
}

// Writing the same text again would clear a selection, and a screen reader would say it again.
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// A long path gives way first, and keeps its end, which tells folders apart.
function aboutLine({ folder, project, branch, changes, parent, original, pull, spent }) {
  return [
    h("span.where", { title: folder }, h("bdi", {}, exact(project || folder))),
    branch && h("span.branch", { title: branch }, exact(branch)),
    changes?.files && lineCounts(changes),
    spent && h("span", {}, spent),
    /^https?:/.test(pull?.url) && h("span", {}, h("a", { href: pull.url, rel: "noopener noreferrer" }, pull.brief)),
    parent && h("span", {}, h("a", { href: sessionLink(parent) }, "started by an agent")),
    original && h("span", {}, h("a", { href: sessionLink(original) }, "a fork")),
  ];
}

export const sessionGone = ({ message }) =>
  empty("This session cannot be shown", worded(message), " ", h("a", { href: "#/" }, "All sessions"));
