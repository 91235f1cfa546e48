// The dialog that changes a session's agent and settings.

import { askFirst } from "./actions.js";
import { agentPicker } from "./agent-picker.js";
import { call, sessionPath } from "./api.js";
import { h } from "./dom.js";
import { providerName, titleOf } from "./format.js";
import { hostOf } from "./hosts.js";
import { settingFields } from "./setting-fields.js";

const START_SECONDS = 120; // The daemon may have to start the CLI, to learn what it offers.

// It resolves to the session's new snapshot, or to undefined if the person went back.
export function changeSettings(session, signal) {
  const provider = providerName(session.provider);
  const initial = { provider, model: session.settings.model, mode: session.settings.permission_mode };
  const agentOf = (name) => session.agents.find((agent) => providerName(agent.provider) === name);
  const choiceFor = (name) =>
    (name === provider ? initial : { model: agentOf(name)?.model, mode: agentOf(name)?.permission_mode });
  const others = settingFields(hostOf(session.id), session.settings, signal);
  const picker = agentPicker({ host: hostOf(session.id), initial, choiceFor, onOffer: others.showOffer, signal });
  const about = "A turn that is under way keeps its settings. Another agent is told the turns that it missed.";
  let latest = session;

  async function action() {
    const wanted = picker.value();
    if (wanted.provider && wanted.provider !== providerName(latest.provider)) {
      const known = latest.agents.find((agent) => providerName(agent.provider) === wanted.provider);
      latest = await call("POST", sessionPath(session.id, "agent"), { name: known?.name ?? wanted.provider });
    }
    // What is left alone is not sent, so it goes on following the config.
    const { model = null, mode = null } = choiceFor(wanted.provider);
    const shown = { ...latest.settings, model, permission_mode: mode };
    const changes = Object.entries({ ...wanted.settings, ...others.changes() })
      .filter(([name, value]) => value !== shown[name]);
    if (!changes.length) return latest;
    const settings = Object.fromEntries(changes);
    return call("PATCH", sessionPath(session.id), { settings }, { seconds: START_SECONDS });
  }
  const body = [h("p", {}, `Of “${titleOf(session)}”`), picker.element, others.element, h("p.dim", {}, about)];
  return askFirst({ title: "Change the settings", body, confirm: "Apply", action });
}
