// One changed file: its name, what happened to it, its lines and its comments.

import { actionButton, button, toast } from "../shared/actions.js";
import { commentCard } from "./cards.js";
import { MOST_COMMENTS } from "./comments.js";
import { anchorAt, linesOf, locateRoughly } from "./diff-lines.js";
import { DiffView } from "./diff-view.js";
import { errorLine, h, keyedList, redrawer } from "../shared/dom.js";
import { visible } from "../shared/sections.js";
import { lineCounts } from "../shared/work-facts.js";

const STATUSES = { added: "Added", deleted: "Deleted", renamed: "Renamed", type_changed: "Type changed" };
const MODES = { 100644: "a plain file", 100755: "executable", 120000: "a symbolic link", 160000: "a submodule" };

export const fileName = ({ path }) => visible(path).replaceAll("\n", "\\n");
export const statusOf = ({ status }) => STATUSES[status] && h("span.dim.file-status", {}, STATUSES[status]);

// A file with the status "unchanged" is there only for its comments.
export function fileView(file, { viewport, comments, source }) {
  const cards = new Map();
  let places = new Map(); // By a comment, this is the index of its line.
  let [placed, isNews] = [null, false];
  const diff = new DiffView(file.path, `Diff of ${fileName(file)}`, viewport, begin);
  const [about, loose] = [h(".file-notes"), h(".holds-place")];
  const body = h(".holds-place", {}, about, loose, diff.element);
  const toggle = button("button.file-toggle", null, () => fold(!body.hidden), { "aria-expanded": "true" });
  const element = h(".card.changed-file.holds-place", {}, h("header.floats", {}, h("h2", {}, toggle)), body);
  const drawLoose = keyedList(loose, (card) => card, (card) => ({ element: card }));
  const drawHeader = redrawer(toggle, (shown) => [
    h("code", {}, fileName(shown)), shown.isNews && h("span.badge.queued", {}, "Updated"),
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

  function begin(index) {
    const comment = comments.begin(source.turn, file.path, anchorAt(linesOf(file), index));
    if (comment) cards.get(comment).focus();
    else toast(`One message takes ${MOST_COMMENTS} comments. Send these first.`);
  }

  const lineOf = (comment) => (places.get(comment) >= 0 ? diff.rowAt(places.get(comment)) : toggle);

  function drawComments() {
    const own = comments.all.filter((comment) => comment.turn === source.turn && comment.path === file.path);
    if (placed === file && !own.length && !cards.size) return;
    const [lines, known, byLine] = [linesOf(file), placed === file ? places : new Map(), new Map()];
    places = new Map(own.map((comment) => [comment, known.get(comment) ?? locateRoughly(lines, comment.anchor)]));
    placed = file;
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
      drawHeader({ path: file.path, status: file.status, added: file.added, removed: file.removed, isNews });
      drawAbout([notesOn(file), file.is_cut && !file.patch && !file.is_binary]);
    }
    drawComments();
  }

  function reveal(comment) {
    fold(false);
    const target = comment ? viewport.holding(() => lineOf(comment)) : toggle;
    if (comment) target.scrollIntoView({ block: "center" });
    else element.scrollIntoView();
    target.focus({ preventScroll: true });
  }
  return { element, update, reveal };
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
