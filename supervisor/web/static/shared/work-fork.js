// Makes a new session from this one's history, and goes there.

import { toast } from "./actions.js";
import { agentPicker } from "./agent-picker.js";
import { call, get, sessionPath } from "./api.js";
import { fill, h, labelled, options } from "./dom.js";
import { providerName } from "./format.js";
import { hostOf, onHost } from "./hosts.js";
import { keep, keptField } from "./kept.js";
import { sessionLink } from "./routes.js";
import { WorkDialog } from "./work-dialog.js";
import { GIT_SECONDS, readTurns, turnLabel } from "./work-facts.js";

const NAME_CHARS = 200;

// `at` is the last turn to be copied, as its number or its id. Left out, all are.
export function fork({ id, title, branch }, at = null) {
  const key = `fork name ${id}`;
  const suggestion = `${Array.from(title || id).slice(0, NAME_CHARS / 2 - 10).join("")} (fork)`;
  const name = keptField(key, h("input", { value: suggestion, required: true, maxlength: NAME_CHARS }));
  const [from, agent] = [h("select"), h("div")];
  const about = branch
    ? "The fork gets its own worktree, with the files as they are at that point. This session stays as it is."
    : "This session has no worktree, so the fork works in the same folder, on the files as they are now.";
  const fields = [labelled("Name", name), labelled("Keep the conversation", from), agent, h("p.dim", {}, about)];
  const dialog = new WorkDialog("Fork", "Fork", fields);

  dialog.load(() => Promise.all([get(sessionPath(id)), readTurns(id)]), ([session, turns]) => {
    const chosen = turns.find((turn) => at === turn.id || at === turn.number)?.number ?? (at === 0 ? 0 : "");
    if (at !== null && chosen === "") return dialog.explain("That turn has not finished, so no fork can begin there.");
    const upTo = turns.toReversed().map((turn) => [turn.number, `Up to ${turnLabel(turn)}`]);
    const choices = [["", "All of it"], ...upTo, [0, "None of it"]];
    fill(from, options(choices)).value = chosen;
    const { model, permission_mode: mode } = session.settings;
    const initial = { provider: providerName(session.provider), model, mode };
    const choiceFor = (provider) => (provider === initial.provider ? initial : {});
    const picker = agentPicker({ host: hostOf(id), initial, choiceFor });
    const inherited = JSON.stringify(picker.value());
    fill(agent, picker.element);
    dialog.offer((forkId) => act(forkId, JSON.stringify(picker.value()) === inherited ? {} : picker.value()));
  });

  async function act(forkId, choice) {
    const body = { id: forkId, title: name.value.trim() || suggestion, at: from.value ? Number(from.value) : null };
    const request = call("POST", sessionPath(id, "fork"), { ...body, ...choice }, { seconds: GIT_SECONDS });
    const made = await request.catch((error) => {
      if (error.status !== 409) throw error;
      // The id is ours alone, so a session that has it comes from an attempt whose answer was lost.
      const own = sessionPath(onHost(hostOf(id), forkId));
      return get(own).catch((other) => Promise.reject(other.status === 404 ? error : other));
    });
    keep(key, null);
    if (dialog.isOpen) location.hash = sessionLink(made.id);
    dialog.close();
    toast("Forked as ", h("a", { href: sessionLink(made.id) }, made.title), ".");
  }
}
