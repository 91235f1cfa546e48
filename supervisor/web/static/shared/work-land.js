// Lands the files that the dialog lists, and no others.

import { call, get, sessionPath } from "./api.js";
import { commentsOf } from "../changes/comments.js";
import { fill, h, labelled } from "./dom.js";
import { facts, plural } from "./format.js";
import { keep, keptField, recall } from "./kept.js";
import { link, redrawPage, sessionLink } from "./routes.js";
import { visible } from "./sections.js";
import { WorkDialog } from "./work-dialog.js";
import { lineCounts, readChanges, totalsText, worded } from "./work-facts.js";

const LANDING_SECONDS = 45 * 60; // The hooks, a push and two fetches may each take 10 minutes.
const QUEUE_SECONDS = 40 * 60;
const MOST_NAMES = 200;
const PROGRESS = "This takes as long as your git hooks and the check do. It goes on if you close this.";
const USUAL_MESSAGE = "By default, the agent's own commit message or a short summary.";
const WAYS = [
  ["Squash", "One commit on the base.", {}],
  ["Merge", "Keeps the agent's commits, under a merge commit.", { merge: true }],
  ["Pull request", "Pushes the branch, and opens a pull request that is then followed.", { pr: true }],
];

// The Changes tab keeps the name of the files whose diff it has last shown.
export function land({ id }) {
  let seenTree = recall(`seen tree ${id}`);
  const [messageKey, ontoKey] = [`land message ${id}`, `land onto ${id}`];
  const message = keptField(messageKey, h("textarea", { rows: 3, maxlength: 60_000, placeholder: USUAL_MESSAGE }));
  const onto = keptField(ontoKey, h("input", { autocapitalize: "off", spellcheck: "false" }));
  const radios = WAYS.map((_, index) => h("input", { type: "radio", name: "way", checked: !index }));
  const ways = WAYS.map(([name, about], index) => h("label.way", {}, radios[index], name, h("span.dim", {}, about)));
  const preview = h(".work-content");
  const how = h("fieldset", { "aria-label": "How to land" }, ways);
  const fields = [preview, labelled("Commit message", message), how, labelled("Onto the branch", onto)];
  const dialog = new WorkDialog("Land", "Land", fields);
  const onclick = () => setTimeout(redrawPage); // The tab may be open already, with the older files.
  const review = h("a", { href: link(["s", id, "changes"]), onclick }, "Review the changes");

  const read = () => Promise.all([readChanges(id, { stat: true }), get(sessionPath(id))]);
  const look = () => dialog.load(read, ([{ tree, totals, files, base, branch }, session]) => {
    if (!branch) return dialog.finish("Nothing to land", h("p", {}, "This session has no worktree of its own."));
    const isNews = seenTree && seenTree !== tree;
    const warning = isNews && h("p.notice", {}, "These are not the files that you last saw. ", review);
    const rows = files.map((file) => [h("code", {}, visible(file.path)), kindOf(file), lineCounts(file)]);
    const { length: unsent } = commentsOf(id).written;
    const reminder = unsent && h("p.notice", {}, `You have ${plural(unsent, "unsent comment")}.`);
    const sum = totals.files ? totalsText(totals) : "No file differs from the base.";
    fill(preview, warning, reminder, cautions(session), h("p", {}, sum), list(rows));
    onto.placeholder = base ?? "";
    seenTree = tree;
    dialog.offer((requestId) => act({ id: requestId }), { confirm: "Land", progress: PROGRESS });
  });

  async function act(more) {
    const [, , way] = WAYS[radios.findIndex((radio) => radio.checked)];
    const typed = { message: message.value.trim() || null, onto: onto.value.trim() || null };
    const wish = { ...typed, if_tree: seenTree, ...way, ...more };
    try {
      const request = { ...wish, timeout: QUEUE_SECONDS };
      const result = await call("POST", sessionPath(id, "land"), request, { seconds: LANDING_SECONDS });
      if (result.outcome === "conflict") return showConflict(result, more);
      if (result.outcome !== "resolving") [messageKey, ontoKey, `seen tree ${id}`].forEach((key) => keep(key, null));
      dialog.finish(...outcome(id, result), result.notes.map((note) => h("p.dim", {}, worded(note))));
    } catch (error) {
      if (error.code === "needs_force") return showDoubts(error.message, more);
      if (error.status !== 409) throw error;
      dialog.show("Land", fields);
      await look(); // Someone, or a hook that failed, may have rewritten files.
      throw error;
    }
  }

  // The first line only says that force is needed, and each reason starts with a dash.
  function showDoubts(detail, more) {
    const reasons = detail.split("\n- ").slice(1).map((reason) => reason.split(/\n */));
    const rows = reasons.map(([first, ...rest]) => [h("p", {}, rest.length ? first : worded(first)), names(rest)]);
    dialog.show("Land anyway?", h("p.notice", { role: "alert" }, "Nothing was landed."), rows);
    const force = (requestId) => act({ ...more, id: requestId, force: true });
    dialog.offer(force, { confirm: "Land anyway", progress: PROGRESS });
  }

  function showChoices(branch, choices, more) {
    const sides = new Map();
    const landChosen = (requestId) =>
      act({ ...more, id: requestId, keep: { ...more.keep, ...Object.fromEntries(sides) } });
    const offer = () =>
      dialog.offer(sides.size === choices.length ? landChosen : null, { confirm: "Land", progress: PROGRESS });
    const groups = choices.map(({ path, in_session: inSession, in_base: inBase }, index) => {
      const option = (side, name, exists) => {
        const onchange = () => (sides.set(path, side), offer());
        const effect = h("span.dim", {}, exists ? "Keeps this version." : "Deletes the file.");
        return h("label.way", {}, h("input", { type: "radio", name: `side-${index}`, onchange }), name, effect);
      };
      const options = [option("session", "The session's", inSession), option("base", `As on ${branch}`, inBase)];
      return h("fieldset", {}, h("legend", {}, h("code", {}, visible(path))), options);
    });
    const files = plural(choices.length, "file");
    const problem = `The conflict with ${branch} cannot be merged in ${files}, so choose which side to keep.`;
    dialog.show("Choose a side", h("p", { role: "alert" }, problem), groups);
    offer();
  }

  function showConflict({ branch, conflicts, choices, has_markers: hasMarkers }, more) {
    if (!hasMarkers && choices.length === conflicts.length) return showChoices(branch, choices, more);
    const files = plural(conflicts.length, "file");
    const problem = hasMarkers
      ? `The conflict with ${branch} is not yet resolved in ${files}, so nothing was landed.`
      : `The work conflicts with newer commits on ${branch} in ${files}, so nothing was landed.`;
    const advice = h("p.dim", {}, "The agent can resolve it in its worktree. You then review that, and land again.");
    dialog.show("Conflict", h("p", { role: "alert" }, problem), names(conflicts), advice);
    dialog.offer((requestId) => act({ id: requestId, resolve: true, pr: false }), { confirm: "Hand it to the agent" });
  }

  look();
}

const cautions = ({ review, last_status: status, last_error: error, landing }) => [
  review?.objects && "a review has asked for changes to these files",
  status !== "answered" && error && (!landing || landing.stage === "failed") &&
    `its last work went wrong: ${visible(error.slice(0, 300))}`,
  landing?.stands && "it is set to land by itself once it has passed. That ends here, even if this is refused",
].map((text) => text && h("p.notice", {}, worded(text)));

function outcome(id, result) {
  const { branch, changes, pull_request: address } = result;
  const commit = h("code", {}, result.commit?.slice(0, 12));
  const say = (...parts) => h("p", {}, parts);
  switch (result.outcome) {
    case "landed":
      return ["Landed", say(`The work is on ${branch} as `, commit, ` (${totalsText(changes)}).`)];
    case "already_landed":
      return ["Already landed", say(`The work is on ${branch} as `, commit, ", and there is nothing new.")];
    case "queued":
      return ["Queued to land", say(worded(result.detail))];
    case "resolving": {
      const follow = say(h("a", { href: sessionLink(id) }, "Follow the answer"));
      const asked = say(`Nothing has landed yet. The agent was asked to resolve the conflict with ${branch} in:`);
      return ["Handed to the agent", asked, names(result.conflicts), follow];
    }
    case "pushed": {
      const attributes = { href: /^https?:\/\//.test(address) && address, target: "_blank", rel: "noreferrer" };
      const title = result.is_new_pull_request ? "Pull request opened" : "Pull request updated";
      return [title, say(h("a", attributes, address), ` (${totalsText(changes)})`)];
    }
    default:
      return ["Nothing to land", say(`The session has no change that ${branch} lacks.`)];
  }
}

function kindOf({ status, old_path: oldPath, is_binary: isBinary }) {
  const renamed = oldPath && `renamed from ${visible(oldPath)}`;
  const words = facts(status === "deleted" && status, renamed, isBinary && "binary");
  return words && h("span.dim", {}, words);
}

const names = (paths) => list(paths.map((path) => h("code", {}, visible(path))));

function list(rows) {
  const others = rows.length > MOST_NAMES ? [`and ${plural(rows.length - MOST_NAMES, "other file")}`] : [];
  const items = [...rows.slice(0, MOST_NAMES), ...others].map((row) => h("li", {}, row));
  return rows.length > 0 && h("ul.work-files", { tabindex: 0, "aria-label": "Files" }, items);
}
