// Puts a session's files back. The daemon says what that would do, and does it only if that is still so.

import { button } from "./actions.js";
import { call, sessionPath, withQuery } from "./api.js";
import { fill, h, labelled, options } from "./dom.js";
import { exact } from "./format.js";
import { WorkDialog } from "./work-dialog.js";
import { GIT_SECONDS, readTurns, turnLabel, worded } from "./work-facts.js";

const [LAST, REDO] = ["last", "redo"];
const MOST_NAMES = 20;

// `to` is the turn whose files are wanted, 0 for the start, "redo", or `{ before: turn }`.
// Left out, the last turn is undone.
export function undo({ id }, to = LAST) {
  let [choice, turns] = [null, []];
  const target = h("select", { onchange: () => ((choice = target.value), dialog.explain(""), look()) });
  const preview = h(".work-content", { role: "status" });
  const about = "Only files change, your own edits included. The conversation stays, and Redo takes an undo back.";
  const fields = [labelled("Put the files back", target), preview, h("p.dim", {}, about)];
  const dialog = new WorkDialog("Undo", "Undo", fields);

  function request(more, query) {
    const wish = { [LAST]: {}, [REDO]: { redo: true } }[choice] ?? { to: Number(choice) };
    const path = withQuery(sessionPath(id, "undo"), query);
    return call("POST", path, { ...wish, if_turns: turns.length, ...more }, { seconds: GIT_SECONDS });
  }

  async function read() {
    turns = await readTurns(id);
    choice ??= String(to.before === turns.length ? LAST : to.before ? to.before - 1 : to);
    fill(target, options(choices(turns))).value = choice;
    return request({}, { dry_run: true });
  }

  function look() {
    fill(preview);
    return dialog.load(read, (plan) => {
      const first = Number(choice) + 1;
      const span = plan.changes.files && first < turns.length &&
        h("p.notice", {}, `The changes of turns ${first} to ${turns.length} all go.`);
      fill(preview, account(plan, plan.changes.files ? `this ${plan.summary}` : plan.summary), span);
      const action = plan.changes.files ? (requestId) => act(requestId, plan.tree) : null;
      dialog.offer(action, { confirm: choice === REDO ? "Redo" : "Undo" });
    });
  }

  async function act(requestId, tree) {
    try {
      const done = await request({ id: requestId, if_tree: tree });
      const takeBack = h("p", {}, button("button.link", "Take this back…", () => (dialog.close(), undo({ id }, REDO))));
      const told = h("p.dim", {}, "The agent is told with its next message.");
      dialog.finish(choice === REDO ? "Redone" : "Undone", account(done, done.summary), told, takeBack);
    } catch (error) {
      if (error.code === "changed") await look();
      throw error;
    }
  }

  look();
}

function choices(turns) {
  return [
    [LAST, turns.length ? `Before ${turnLabel(turns.at(-1))}` : "Before the last turn"],
    [REDO, "Before the last undo (redo)"],
    ...turns.toReversed().map((turn) => [turn.number, `After ${turnLabel(turn)}`]),
    [0, "To the start"],
  ];
}

function account({ kept }, summary) {
  const names = kept.slice(0, MOST_NAMES).map(exact).join(", ") + (kept.length > MOST_NAMES ? ", and others" : "");
  return [h("p", {}, worded(summary)), names && h("p.dim", {}, `These stay as they are: ${names}.`)];
}
