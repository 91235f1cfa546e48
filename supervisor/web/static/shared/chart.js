// Tokens by day. One day is chosen, by pointer, finger or arrow keys, and its figures are written out.

import { errorLine, fill, h, redrawer } from "./dom.js";
import { link } from "./routes.js";
import { dayName, inBrief, watchSpending } from "./spending.js";

const OVERVIEW_DAYS = 14;
const STEPS = {
  ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -7, PageUp: 7, Home: -Infinity, End: Infinity,
};

// `update` takes a row for each day, of which the last is today.
export function dayChart() {
  let [days, chosenKey] = [[], null]; // With no key, the choice is today, also after midnight.
  const bars = h(".bars", {
    role: "slider", tabindex: 0, "aria-label": "Tokens by day", "aria-valuemin": 0,
    onkeydown, onpointerdown: point, onpointermove: point,
  });
  const [first, reading] = [h("span"), h("p.reading")];
  const element = h(".chart", { hidden: true }, bars, h(".axis.dim", {}, first, h("span", {}, "Today")), reading);
  const drawBars = redrawer(bars, (tokens) => {
    const most = Math.max(1, ...tokens);
    return tokens.map((used) => {
      const bar = h("span");
      bar.style.setProperty("--height", `${(100 * used) / most}%`);
      return bar;
    });
  });
  const chosen = () => (chosenKey ? Math.max(0, days.findIndex(({ key }) => key === chosenKey)) : days.length - 1);

  function choose(index) {
    chosenKey = index < days.length - 1 ? days[Math.max(0, index)].key : null;
    drawChoice();
  }

  function onkeydown(event) {
    if (!(event.key in STEPS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(chosen() + STEPS[event.key]);
  }

  function point({ clientX }) {
    const { left, width } = bars.getBoundingClientRect();
    choose(Math.floor((days.length * (clientX - left)) / width));
  }

  function drawChoice() {
    const index = chosen();
    const [name, figures] = [chosenKey ? dayName(days[index].key) : "Today", inBrief(days[index])];
    for (const [place, bar] of [...bars.children].entries()) bar.classList.toggle("is-chosen", place === index);
    Object.assign(bars, { ariaValueMax: days.length - 1, ariaValueNow: index, ariaValueText: `${name}: ${figures}` });
    fill(reading, h("strong", {}, name), " ", h("span", {}, figures));
  }

  function update(rows) {
    days = rows;
    element.hidden = false;
    first.textContent = dayName(days[0].key);
    drawBars(days.map((day) => day.total_tokens));
    drawChoice();
  }

  return { element, update };
}

export const partialNotice = () => h("p.partial", { role: "status" });

// The overview's small chart.
export function usageCard(signal) {
  const [chart, summary, partial, error] = [dayChart(), h("p.dim", {}, "Counting…"), partialNotice(), errorLine()];
  function show({ days, total, notice }) {
    [summary.textContent, partial.textContent, error.textContent] = [inBrief(total), notice, ""];
    if (total.turns) chart.update(days);
    else chart.element.hidden = true;
  }
  watchSpending({ length: OVERVIEW_DAYS, signal, show, onError: ({ message }) => (error.textContent = message) });
  const href = link(["usage"], { days: OVERVIEW_DAYS });
  const title = h("h2", {}, h("a", { href }, `Usage in ${OVERVIEW_DAYS} days`));
  return h("section.card.padded.usage-card", {}, h("div", {}, title, summary), partial, error, chart.element);
}
