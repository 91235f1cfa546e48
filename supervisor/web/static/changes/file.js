// One changed file: its name, what happened to it, its lines and its comments.

import { actionButton, button, toast } from "../shared/actions.js";
import { commentCard } from "./cards.js";
import { MOST_COMMENT_CHARS, MOST_COMMENTS } from "./comments.js";
import { anchorAt, linesOf, locateRoughly } from "./diff-lines.js";
import { DiffView } from "./diff-view.js";
import { findingCard } from "./findings.js";
import { errorLine, h, keyedList, redrawer } from "../shared/dom.js";
import { visible } from "../shared/sections.js";
import { lineCounts } from "../shared/work-facts.js";

const STATUSES = { added: "Added", deleted: "Deleted", renamed: "Renamed", type_changed: "Type changed" };
const MODES = { 100644: "a plain file", 100755: "executable", 120000: "a symbolic link", 160000: "a submodule" };

export const fileName = ({ path }) => visible(path).replaceAll("\n", "\\n");
export const statusOf = ({ status }) => STATUSES[status] && h("span.dim.file-status", {}, STATUSES[status]);

// A file with the status "unchanged" is there only for its comments.
// Only the whole session's diff has `marks` and `findings`, and a comparison has no `comments` either.
export function fileView(file, { viewport, comments, source, marks, findings }) {
  const cards = new Map();
  let found = new Map(); // By a finding, this has the index of its line and its card.
  let places = new Map(); // By a comment, this is the index of its line.
  let [placed, isNews] = [null, false];
  const diff = new DiffView(file.path, `Diff of ${fileName(file)}`, viewport, comments && begin);
  const [about, loose] = [h(".file-notes"), h(".holds-place")];
  const body = h(".holds-place", {}, about, loose, diff.element);
  const toggle = button("button.file-toggle", null, () => fold(!body.hidden), { "aria-expanded": "true" });
  const onchange = () => (fold(isRead.checked), marks.set(file, isRead.checked));
  const isRead = h("input", { type: "checkbox", "aria-label": `Mark read: ${fileName(file)}`, onchange });
  const header = h("header.floats", {}, h("h2", {}, toggle), marks && h("label.tick", {}, isRead, "Mark read"));
  const element = h(".card.changed-file.holds-place", {}, header, body);
  const drawLoose = keyedList(loose, (card) => card, (card) => ({ element: card }));
  const drawHeader = redrawer(toggle, (shown) => [
    h("code", {}, fileName(shown)), shown.news && h("span.badge.queued", {}, shown.news),
    statusOf(shown), lineCounts(shown),
  ]);
  const drawAbout = redrawer(about, ([notes, isCut]) =>
    [notes.map((note) => h("p.dim", {}, note)), isCut && cutNote()]);

  function fold(isFolded) {
    [body.hidden, toggle.ariaExpanded] = [isFolded, String(!isFolded)];
    if (isFolded) element.scrollIntoView({ block: "nearest" }); // Its top may have been far above.
  }

  function cutNote() {
    const error = errorLine();
    const load = actionButton("button", "Load the diff", error, () => source.loadCut(file));
    const download = h("a", { href: source.addressOf(file), download: "changes.patch" }, "Download the patch");
    return [h(".actions", {}, h("p.dim", {}, "This diff is large, so it was not loaded."), load, download), error];
  }

  function begin(index, text) {
    const comment = comments.begin(source.turn, file.path, anchorAt(linesOf(file), index));
    if (!comment) return toast(`One message takes ${MOST_COMMENTS} comments. Send these first.`);
    if (text) comments.edit(comment, { text: text.slice(0, MOST_COMMENT_CHARS), draft: null });
    else cards.get(comment).focus();
  }

  // It says whether they are others than before.
  function placeFindings() {
    const own = findings?.on(file.path, source.changes.tree) ?? [];
    if (placed === file && own.length === found.size && own.every((finding) => found.has(finding))) return false;
    found = new Map(own.map((finding) => {
      const index = linesOf(file).findIndex((line) => finding.line && line.new === finding.line);
      return [finding, { index, card: findingCard(finding, index >= 0 && (() => begin(index, finding.message))) }];
    }));
    return true;
  }

  const lineOf = (comment) => (places.get(comment) >= 0 ? diff.rowAt(places.get(comment)) : toggle);

  function drawComments() {
    const own = comments?.all.filter((comment) => comment.turn === source.turn && comment.path === file.path) ?? [];
    if (!placeFindings() && !own.length && !cards.size) return;
    const [lines, known, byLine] = [linesOf(file), placed === file ? places : new Map(), new Map()];
    places = new Map(own.map((comment) => [comment, known.get(comment) ?? locateRoughly(lines, comment.anchor)]));
    placed = file;
    for (const { index, card } of found.values()) byLine.set(index, [...(byLine.get(index) ?? []), card]);
    for (const comment of cards.keys()) if (!places.has(comment)) cards.delete(comment);
    for (const [comment, index] of places) {
      const leave = () => lineOf(comment).focus({ preventScroll: true });
      if (!cards.has(comment)) cards.set(comment, commentCard(comment, comments, leave));
      cards.get(comment).update();
      byLine.set(index, [...(byLine.get(index) ?? []), cards.get(comment).element]);
    }
    const [focused, unplaced] = [document.activeElement, byLine.get(-1) ?? []];
    byLine.delete(-1);
    drawLoose([]);
    diff.show(lines, byLine);
    drawLoose(unplaced);
    if (focused !== document.activeElement && element.contains(focused)) focused.focus({ preventScroll: true });
  }

  function update(latest) {
    if (latest !== placed) {
      isNews ||= Boolean(file.patch) && latest.patch !== file.patch;
      file = latest;
      drawAbout([notesOn(file), file.is_cut && !file.patch && !file.is_binary]);
      marks?.newLinesOf(file).forEach((line) => (line.isNew = true));
    }
    drawMark();
    drawComments();
  }

  // A file that has been read is folded, until it changes.
  function drawMark() {
    const state = marks?.stateOf(file) ?? "unread";
    if (state !== element.dataset.state && state !== "unread") {
      [body.hidden, toggle.ariaExpanded] = [state === "read", String(state !== "read")];
    }
    [element.dataset.state, isRead.checked] = [state, state === "read"];
    isNews &&= state === "unread";
    const news = state === "changed" ? "New since you read it" : isNews && "Updated";
    drawHeader({ path: file.path, status: file.status, added: file.added, removed: file.removed, news });
  }

  function reveal(comment) {
    fold(false);
    const target = comment ? viewport.holding(() => lineOf(comment)) : toggle;
    if (comment) target.scrollIntoView({ block: "center" });
    else element.scrollIntoView();
    target.focus({ preventScroll: true });
  }

  function revealFinding({ line, message }) {
    const [, { index, card }] = [...found].find(([finding]) => finding.line === line && finding.message === message);
    fold(false);
    if (index >= 0) viewport.holding(() => diff.rowAt(index));
    card.scrollIntoView({ block: "center" });
    card.focus({ preventScroll: true });
  }
  return { element, update, reveal, revealFinding };
}

function notesOn(file) {
  const { status, old_mode: before, new_mode: after } = file;
  if (status === "unchanged") return ["This file is no longer in the diff."];
  const mode = after ?? before;
  const isTelling = mode !== "100644" && (status !== "modified" || mode !== "100755");
  const isEmpty = !file.is_binary && !file.added && !file.removed;
  return [
    file.old_path && `Renamed from ${fileName({ path: file.old_path })}${isEmpty ? ", with the same content" : ""}.`,
    before && after && before !== after
      ? `It was ${MODES[before]}, and is now ${MODES[after]}.`
      : isTelling && `It ${after ? "is" : "was"} ${MODES[mode]}.`,
    file.is_binary && "It is binary, so there are no lines to show.",
    isEmpty && !(before && after) && "It is empty.",
    file.patch_base64 && "It is not UTF-8. Such bytes are written as \\xe9.",
  ].filter(Boolean);
}
