// All the files of a diff, with an index. They are drawn a few at a time, so the page always answers.

import { button } from "../shared/actions.js";
import { fileName, fileView, statusOf } from "./file.js";
import { breathe, h, keyedList, redrawer } from "../shared/dom.js";
import { facts, plural } from "../shared/format.js";
import { lineCounts } from "../shared/work-facts.js";

const FILES_AT_FIRST = 1000;
const MOST_FILES_IN_OPEN_INDEX = 12;
const [BATCH_CHARS, CHARS_FOR_A_FILE] = [100_000, 4000]; // A file's frame costs as much as this much of a patch.

export function fileList(context) {
  const { viewport, comments, source, marks } = context;
  const [views, drawn, leftovers] = [new Map(), new Map(), new Map()];
  let [limit, files, newest] = [FILES_AT_FIRST, [], 0];
  const [summary, entries, container] = [h("summary"), h("ul"), h(".changed-files.holds-place")];
  const index = h("details.card.file-index", { hidden: true, ontoggle: () => drawAll() }, summary, entries);
  const more = button("button", null, () => ((limit += FILES_AT_FIRST), drawAll()), { hidden: true });
  const drawSummary = redrawer(summary, ([totals, progress]) =>
    [h("b", {}, `${plural(totals.files, "file")} changed`), lineCounts(totals), h("span.dim.progress", {}, progress)]);
  const drawViews = keyedList(container, (file) => file.path, (file) =>
    views.set(file.path, fileView(file, context)).get(file.path));
  const drawEntries = keyedList(entries, (file) => file, (file) => {
    const label = [h("code", {}, fileName(file)), statusOf(file), lineCounts(file)];
    return { element: h("li", {}, button("button", label, () => views.get(file.path).reveal())) };
  });

  // A file with a comment is always among them, even if it has left the diff.
  function wanted() {
    const commented = new Set(comments?.all.filter(({ turn }) => turn === source.turn).map(({ path }) => path));
    const shown = source.changes.files.filter((file, at) => commented.delete(file.path) || at < limit);
    for (const path of commented) {
      if (!leftovers.has(path)) leftovers.set(path, { path, status: "unchanged" });
      const next = shown.findIndex((file) => file.path > path);
      shown.splice(next < 0 ? shown.length : next, 0, leftovers.get(path));
    }
    return shown;
  }

  function progress() {
    const byState = Map.groupBy(marks ? source.changes.files : [], (file) => marks.stateOf(file));
    const [read, changed] = ["read", "changed"].map((state) => byState.get(state)?.length);
    return facts(read && `${read} read`, changed && `${changed} new since you read`);
  }

  async function drawAll() {
    const [turn, { totals }] = [++newest, source.changes];
    files = wanted();
    viewport.holding(() => {
      if (index.hidden) index.open = totals.files > 1 && totals.files <= MOST_FILES_IN_OPEN_INDEX;
      [index.hidden, more.hidden] = [!totals.files, totals.files <= limit];
      more.textContent = `Show more files (${(totals.files - limit).toLocaleString()} are left)`;
      drawSummary([totals, progress()]);
    });
    while (turn === newest && !viewport.signal.aborted && viewport.holding(drawSome)) await breathe();
  }

  // It says whether there is more to draw.
  function drawSome() {
    let room = BATCH_CHARS;
    for (const file of files) {
      if (room < 0 || drawn.get(file.path) === file) continue;
      drawn.set(file.path, file);
      room -= CHARS_FOR_A_FILE + (file.patch?.length ?? 0);
    }
    const ready = files.map(({ path }) => drawn.get(path)).filter(Boolean);
    const paths = new Set(ready.map(({ path }) => path));
    for (const path of drawn.keys()) if (!paths.has(path)) [drawn, views].forEach((map) => map.delete(path));
    drawViews(ready);
    const listed = index.open ? ready.slice(0, entries.childElementCount + 100) : [];
    drawEntries(listed);
    return room < 0 || (index.open && listed.length < ready.length);
  }

  return {
    element: h(".file-list.holds-place", {}, index, container, more),
    draw: drawAll,
    reveal: (comment) => views.get(comment.path)?.reveal(comment),
    revealFinding: (finding) => views.get(finding.file)?.revealFinding(finding),
  };
}
