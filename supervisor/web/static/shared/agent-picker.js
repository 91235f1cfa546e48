// Chooses an agent, its model and its mode, from what each CLI offers.

import { get, patiently } from "./api.js";
import { h, labelled, redrawer } from "./dom.js";
import { exact, facts } from "./format.js";
import { hostPath } from "./hosts.js";
import { keep, recall } from "./kept.js";

const ANOTHER = "\n"; // No model has this name.
const SURVEY_SECONDS = 120; // The first request starts each CLI.

// `initial` is `{ provider, model, mode }`, and each may be left out for the default. With a `key`, the choice
// outlasts a reload. `choiceFor` gives the model and the mode to show when another agent is picked.
// `whenWanted(element, act)` says when to ask the CLIs, which starts them. By default that is once it is in sight.
// `value()` is `{ provider, settings }` as the API takes them, with null for a default.
// The agents are those of `host`. With `names` and no host, nobody is asked, and only those are offered.
// `onOffer` is told what the chosen agent offers.
export function agentPicker({
  key, host, names, initial = {}, choiceFor = () => ({}), whenWanted, onOffer, signal,
} = {}) {
  const whole = ({ provider, model, mode }) => ({ provider: provider ?? "", model: model ?? "", mode: mode ?? "" });
  let choice = whole((key && recall(key)) || initial);
  let [providers, isTyping, notice, usualName, modelBefore] = [[], false, "", undefined, ""];

  const agent = h("select", { onchange: pickAgent });
  const model = h("select", { onchange: pickModel });
  const mode = h("select", { onchange: () => choose({ mode: mode.value }) });
  const typed = h("input", {
    "aria-label": "Name of the model", placeholder: "Name of the model", autocapitalize: "off", spellcheck: "false",
    oninput: () => choose({ model: typed.value.trim() || modelBefore }),
  });
  const about = h("p.dim");
  const fields = [labelled("Agent", agent), labelled("Model", model), labelled("Mode", mode)];
  const element = h(".agent-picker", {}, fields, typed, about);
  const [drawAgents, drawModels, drawModes] = [agent, model, mode].map(optionsOf);

  function pickAgent() {
    isTyping = false;
    choose(whole({ ...choiceFor(agent.value), provider: agent.value }));
  }

  function pickModel() {
    isTyping = model.value === ANOTHER;
    modelBefore = choice.model; // It stays until another is named.
    choose({ model: isTyping ? typed.value.trim() || modelBefore : model.value });
  }

  function choose(changes) {
    choice = { ...choice, ...changes };
    if (key) keep(key, choice);
    draw();
  }

  const usualOffer = (wanted = usualName) =>
    providers.find(({ name, is_default: is }) => (wanted ? name === wanted : is));

  // A project may have its own default agent, which takes none of the former one's models.
  function setUsual(name, isAChange) {
    const isOther = usualOffer(name || null) !== usualOffer();
    usualName = name;
    choose(isAChange && isOther && !choice.provider ? ((isTyping = false), { model: "", mode: "" }) : {});
  }

  function draw() {
    const usual = usualOffer();
    const offer = choice.provider ? providers.find(({ name }) => name === choice.provider) : usual;
    const agents = providers.map(({ name, installed }) => [name, installed === false ? `${name} (missing)` : name]);
    const byDefault = initial.provider ? [] : [["", usual ? `Default (${usual.name})` : "Default"]];
    const another = offer?.takes_any_model ? [[ANOTHER, "Another…"]] : [];
    drawAgents([...byDefault, ...agents], choice.provider);
    drawModels([["", "Default"], ...named(offer?.models), ...another], isTyping ? ANOTHER : choice.model);
    drawModes([["", "Default"], ...named(offer?.modes)], choice.mode);
    onOffer?.(offer);
    typed.hidden = !isTyping;
    about.textContent = facts(notice, offer?.error, offer?.modes?.find(({ id }) => id === choice.mode)?.description);
    about.hidden = !about.textContent;
  }

  // The names come at once, so that an agent can be picked while the CLIs are still being asked.
  async function load() {
    if (names && !host) return void (providers = names.map((name) => ({ name, takes_any_model: true })));
    const ask = (route, seconds) => patiently(() => get(hostPath(host, route), {}, { signal, seconds }), signal);
    const status = await ask("status");
    providers = status.providers.map((name) => ({ name, is_default: name === status.default_provider }));
    draw();
    await new Promise((resolve) => (whenWanted ?? whenInSight)(element, resolve));
    notice = "Asking the agents what they offer…";
    draw();
    ({ providers } = await ask("providers", SURVEY_SECONDS));
  }

  draw();
  load().then(() => "", (error) => error.message).then((outcome) => ((notice = outcome), draw()));
  return {
    element,
    setUsual,
    value: () => ({
      provider: choice.provider || null,
      settings: { model: choice.model || null, permission_mode: choice.mode || null },
    }),
    reset: () => ((isTyping = false), choose(whole(initial))),
  };
}

// Two choices with one name are told apart by their ids.
function named(choices = []) {
  const uses = Map.groupBy(choices, ({ name }) => name);
  return choices.map(({ id, name }) => [id, name && uses.get(name).length > 1 ? `${name} (${id})` : name || id]);
}

// What is chosen is always among the options, even if the agent no longer offers it.
function optionsOf(select) {
  const draw = redrawer(select, (options) => options.map(([value, label]) => h("option", { value }, exact(label))));
  return (options, chosen) => {
    draw(options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]]);
    select.value = chosen;
  };
}

function whenInSight(element, act) {
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    act();
  });
  observer.observe(element);
}
