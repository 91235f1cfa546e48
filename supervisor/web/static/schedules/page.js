// The schedules, and a form for a new one.

import { button } from "../shared/actions.js";
import { get, patiently, pause } from "../shared/api.js";
import { empty, errorLine, fill, h, keyedList } from "../shared/dom.js";
import { facts, viewerZone } from "../shared/format.js";
import { otherHosts } from "../shared/hosts.js";
import { scheduleCard } from "./card.js";
import { scheduleForm } from "./form.js";
import { watch } from "../shared/streams.js";

const PAGE = 50;
const REST_SECONDS = 0.3; // However many runs change, the list is read at most this often.

export async function showSchedules({ view, signal, setTitle }) {
  setTitle("Schedules");
  const folders = await patiently(() => get("/v1/folders", {}, { signal }), signal);
  const { hosts } = await patiently(() => otherHosts(signal), signal);
  let [schedules, limit, added, isAddedUnseen] = [[], PAGE, null, false];
  const [list, summary, error] = [h("ul.schedule-list", { "aria-label": "Schedules" }), h("p.dim"), errorLine()];
  const none = h(".card", { hidden: true }, empty("No schedules yet", "A schedule sends a message at set times."));
  const more = button("button", "Show more", () => ((limit += PAGE), draw()), { hidden: true });
  const form = scheduleForm(folders, hosts, signal, showAdded);
  const title = h("h1", { tabindex: -1 }, "Schedules");
  const heading = h("header", {}, title, button("button.to-form", "New schedule", form.open), summary);
  fill(view, h(".sheet.schedules", {}, heading, form.element, h(".listed", {}, error, none, list, more)));

  const drawList = keyedList(list, ({ name }) => name, ({ name }) =>
    scheduleCard(name, { home: folders.home, signal, onChange: () => void again(), onRemoved: () => title.focus() }));

  function draw() {
    drawList(schedules.filter(({ name }, index) => index < limit || name === added));
    [none.hidden, more.hidden] = [schedules.length > 0, schedules.length <= limit];
    const card = isAddedUnseen && [...list.children].find(({ ariaLabel }) => ariaLabel === added);
    if (card) {
      isAddedUnseen = false;
      if (!document.activeElement.matches("input, textarea, select")) card.focus();
    }
    const paused = schedules.filter(({ state }) => state === "paused").length;
    const all = `${schedules.length.toLocaleString()} in all`;
    summary.textContent = facts(all, paused && `${paused} paused`, `times in ${viewerZone}`);
  }

  function showAdded(name) {
    [added, isAddedUnseen] = [name, true];
    again();
  }

  async function refresh() {
    ({ schedules } = await get("/v1/schedules", {}, { signal }));
    error.textContent = "";
    draw();
    await pause(1000 * REST_SECONDS);
  }

  const showFailure = ({ message }) => (error.textContent = message);
  const again = watch(signal, (changed) => changed.schedules.length, refresh, showFailure);
}
