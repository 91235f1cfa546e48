// Two attempts side by side, with the diff between their files. Landing one is what chooses it.

import { actionButton, button } from "../shared/actions.js";
import { get, patiently, sessionPath } from "../shared/api.js";
import { empty, errorLine, fill, h, redrawer } from "../shared/dom.js";
import { cost, duration, exact, hindrance, providerName, titleOf } from "../shared/format.js";
import { fileList } from "./list.js";
import { link } from "../shared/routes.js";
import { archive } from "../shared/session-menu.js";
import { ChangeSource } from "./source.js";
import { watch } from "../shared/streams.js";
import { Viewport } from "./viewport.js";
import { land } from "../shared/work-actions.js";
import { totalsText, worded } from "../shared/work-facts.js";

const NAMES = ["A", "B"];

export async function showComparison({ view, parts: [, ...ids], signal, setTitle }) {
  if (ids.length !== NAMES.length) throw new Error("A comparison takes two sessions.");
  setTitle("Compare");
  const read = () => Promise.all(ids.map((id) => get(sessionPath(id, "scorecard"), {}, { signal })));
  const [cards, notes, error] = [h(".attempts"), h(".changes-notes"), errorLine()];
  const drawCards = redrawer(cards, (all) => all.map((card, index) => attempt(card, NAMES[index], error)));
  drawCards((await patiently(read, signal)).map(shown));
  fill(notes, h("p.empty.dim", { role: "status" }, "Comparing the files…"));
  const scroller = h(".changes.comparison.holds-place");
  const viewport = new Viewport(scroller, signal);
  const source = new ChangeSource(ids[1], { against: ids[0].split(":").at(-1) }, signal, () => list.draw());
  const list = fileList({ viewport, source });
  fill(view, fill(scroller, h(".changes-column.changes-stage.holds-place", {},
    h("h1", {}, "Compare"), cards, error, h("h2", {}, "From A to B"), notes, list.element)));

  watch(signal, ({ sessions }) => ids.some((id) => sessions.includes(id)), async () => {
    drawCards((await read()).map(shown));
    await source.read([]);
    const said = source.notes.filter((note) => note !== "nothing differs");
    fill(error);
    fill(notes, said.map((note) => h("p.changes-note", {}, worded(exact(note)))),
      !source.changes.totals.files && empty("No difference", "Both have the same files."));
    await list.draw();
  }, ({ message }) => (fill(notes), fill(error, worded(message))));
}

function shown({ session, answers, seconds, check_brief: check, review_brief: review }) {
  const { id, title, stage, changes, archived } = session;
  const rows = {
    Agent: providerName(session.provider),
    Stage: archived ? `${stage}, archived` : stage,
    Check: check,
    Review: review,
    Changes: changes?.files ? totalsText(changes) : "none",
    Turns: String(answers),
    Time: duration(0, 1000 * seconds),
    Usage: cost(session),
  };
  return { session: { id, title }, rows, archived, canLand: Boolean(changes?.files), problem: hindrance(session) };
}

function attempt({ session, rows, archived, canLand, problem }, name, error) {
  const named = (label) => ({ "aria-label": `${label} ${name}`, "data-key": label + name });
  const row = ([term, value]) => [h("dt.dim", {}, term), h("dd", {}, value ? exact(value) : "–")];
  return h("section.card.padded", { "aria-label": `Attempt ${name}` },
    h("h2", {}, `${name}: `, h("a", { href: link(["s", session.id, "changes"]) }, titleOf(session))),
    h("dl", {}, Object.entries(rows).map(row)),
    problem && h("p.partial", {}, worded(exact(problem))),
    !archived && h(".actions", {},
      canLand && button("button.primary", "Land…", () => land(session), named("Land")),
      actionButton("button", "Archive…", error, () => archive(session), named("Archive"))));
}
