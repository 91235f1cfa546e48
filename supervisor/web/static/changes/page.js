// The Changes view: what a session, or one of its turns, did to the files.

import { actionButton, button } from "../shared/actions.js";
import { get, patiently, sessionPath } from "../shared/api.js";
import { commentBar } from "./cards.js";
import { commentsOf } from "./comments.js";
import { Findings } from "./findings.js";
import { fileList } from "./list.js";
import { ReadMarks } from "./read-marks.js";
import { ChangeSource } from "./source.js";
import { Viewport } from "./viewport.js";
import { empty, errorLine, fill, h, options, redrawer } from "../shared/dom.js";
import { facts, titleOf } from "../shared/format.js";
import { keep } from "../shared/kept.js";
import { sessionGone, sessionHeading } from "../shared/heading.js";
import { noteInAddress, redrawPage } from "../shared/routes.js";
import { visible } from "../shared/sections.js";
import { follow, watch } from "../shared/streams.js";
import { canRetry, fork, land, retry, undo } from "../shared/work-actions.js";
import { readChanges, readTurns, totalsText, turnLabel, worded } from "../shared/work-facts.js";

const KEYS = "Click a line's number to comment. In a diff, the arrow keys choose a line and Enter comments.";
const HINT = matchMedia("(hover: none)").matches ? "Tap a line to comment on it." : KEYS;

export async function showChanges({ view, parts: [, id], query, signal: leaving, setTitle }) {
  const [gone, findings] = [new AbortController(), new Findings()];
  const signal = AbortSignal.any([leaving, gone.signal]);
  let session = await patiently(() => get(sessionPath(id)), signal);
  let [turns, shown] = [[], null];
  const [heading, comments] = [sessionHeading(id, "changes", signal), commentsOf(id)];
  const [stage, actions, trouble] = [h(".changes-column.changes-stage.holds-place"), h(".actions"), errorLine()];
  const scope = h("select", { "aria-label": "Changes of", onchange: () => open(scope.value) });
  const bar = commentBar(id, comments, signal, bringUpToDate);
  const tools = h(".changes-column.changes-tools", {}, scope, actions, trouble);
  // The bar is drawn last, but the keyboard reaches it before the files.
  const scroller = h(".changes.holds-place", {}, heading.element, tools, bar.element, stage);
  fill(view, scroller);

  const drawScopes = redrawer(scope, options);
  const drawActions = redrawer(actions, ({ turn, hasWorktree, hasFailed }) => {
    const act = (label, action, kind = "") => button(`button.${kind}`, label, action, { "data-key": label });
    return [
      actionButton("button", "Refresh", trouble, () => refresh(), { "data-key": "Refresh" }),
      hasFailed && act("Retry…", () => retry(session)),
      hasWorktree && act("Undo…", () => undo(session, turn ? { before: turn } : undefined)),
      act("Fork…", () => fork(session, turn)),
      // One turn's diff is not what would be landed.
      hasWorktree && !turn && act("Land…", () => land(session), "primary"),
    ];
  });

  function drawTools() {
    const { turn } = shown;
    const label = (one) => facts(turnLabel(one), one.changes ? totalsText(one.changes) : "not recorded");
    const unknown = turn && !turns.some(({ number }) => number === turn) ? [[turn, `Turn ${turn}`]] : [];
    drawScopes([["", "Whole session"], ...unknown, ...turns.toReversed().map((one) => [one.number, label(one)])]);
    Object.assign(scope, { value: turn ?? "", hidden: !session.branch && !turn });
    drawActions({ turn, hasWorktree: Boolean(session.branch), hasFailed: canRetry(session) });
    heading.update(session);
    setTitle(`Changes · ${titleOf(session)}`);
    bar.update();
  }

  function open(turn) {
    shown?.close();
    const number = /^[1-9]\d{0,8}$/.test(turn) ? Number(turn) : null;
    shown = diffPane(session, number, { scroller, findings, leaving: signal, onComments: bar.update });
    noteInAddress({ turn: shown.turn, comment: null });
    fill(stage, shown.elements);
    drawTools();
  }

  async function bringUpToDate() {
    const path = [...new Set(comments.all.filter(({ turn }) => !turn).map((comment) => comment.path))];
    if (!shown.turn) await shown.refresh();
    else if (path.length) comments.reattach(null, (await readChanges(id, { path }, signal)).files);
  }

  open(query.turn);
  shown.refresh().then(() => shown.reveal(comments.all.find((comment) => comment.id === query.comment)));
  const refreshSession = watch(signal, ({ sessions }) => sessions.includes(id), async () => {
    session = await get(sessionPath(id));
    if (session.branch) turns = await readTurns(id, signal);
    shown.holding(() => (fill(trouble), drawTools()));
    await findings.read(id, session.review, signal);
  }, fail);

  function fail(error) {
    if (error.status !== 404) return fill(trouble, worded(error.message));
    gone.abort();
    fill(view, sessionGone(error));
  }

  const refresh = () => Promise.all([refreshSession(), shown.refresh()]);
  // Within a turn, files change with no change to the session's summary.
  follow(id, session.cursor, signal, ({ type }) => type === "tool_result" && shown.refresh(), redrawPage);
}

// One diff, which follows the files until it is closed.
function diffPane(session, turn, { scroller, findings, leaving, onComments }) {
  const { id } = session;
  const [comments, closing] = [commentsOf(id), new AbortController()];
  const signal = AbortSignal.any([leaving, closing.signal]);
  const [notes, keys] = [h(".changes-notes"), h("p.dim", { id: "diff-keys", hidden: true }, HINT)];
  const viewport = new Viewport(scroller, signal);
  const source = new ChangeSource(id, { turn }, signal, draw);
  const marks = turn ? null : new ReadMarks(session, () => source.changes.tree);
  const list = fileList({ viewport, comments, source, marks, findings: turn ? null : findings });
  const verdict = findings.card(list.revealFinding);
  fill(notes, h("p.empty.dim", { role: "status" }, "Comparing the files…"));
  const drawNotes = redrawer(notes, (shown) => notesOf(shown, turn));

  function draw() {
    if (!turn) keep(`seen tree ${id}`, source.changes.tree);
    comments.reattach(turn, source.changes.files);
    onComments();
    say(null);
    return list.draw();
  }

  function say(problem) {
    const { totals, base } = source.changes ?? {};
    viewport.holding(() => {
      drawNotes({ said: source.notes, base, problem, files: totals?.files });
      keys.hidden = !totals?.files;
      if (source.changes && !turn) verdict.draw(source.changes);
    });
  }

  const refresh = watch(signal, ({ sessions }) => sessions.includes(id), async () => {
    const hasChanged = await source.read(comments.all.filter((one) => one.turn === turn).map(({ path }) => path));
    return hasChanged ? draw() : say(null);
  }, (error) => say(error.message));
  comments.addEventListener("change", () => (onComments(), source.changes && list.draw()), { signal });
  marks?.addEventListener("change", list.draw, { signal });
  findings.addEventListener("change", () => source.changes && (say(null), list.draw()), { signal });
  return {
    turn, refresh, elements: [notes, verdict.element, keys, list.element],
    close: () => closing.abort(),
    holding: (change) => viewport.holding(change),
    reveal: (comment) => comment && list.reveal(comment),
  };
}

function notesOf({ said, base, problem, files }, turn) {
  if (problem?.startsWith("a diff needs a git repository")) {
    const cause = h("details.dim", {}, h("summary", {}, "What git said"), visible(problem));
    return empty("No repository", "git finds no repository for this folder, so there is nothing to compare.", cause);
  }
  if (files === undefined) return empty("No diff can be shown", worded(visible(problem)));
  const nothing = turn ? `Turn ${turn} changed no file.` : `The files are the same as in ${base ?? "the last commit"}.`;
  return [
    problem && h("p.error", { role: "alert" }, "This diff may be out of date. ", worded(visible(problem))),
    said.filter((note) => note !== "nothing differs").map((note) => h("p.changes-note", {}, worded(visible(note)))),
    !files && empty("No changes", nothing),
  ];
}
