// The browsers that are signed in, and the way to sign one out.

import { actionButton, button } from "../shared/actions.js";
import { announce, call, get } from "../shared/api.js";
import { errorLine, fill, h } from "../shared/dom.js";
import { clock, facts } from "../shared/format.js";
import { forgetAll } from "../shared/kept.js";
import { forgetMarks } from "../changes/read-marks.js";
import { WorkDialog } from "../shared/work-dialog.js";

// Each browser also calls itself by the names that come later.
const PROGRAMS = [["Edg", "Edge"], ["Firefox", "Firefox"], ["Chrome", "Chrome"], ["Safari", "Safari"]];
const SYSTEMS = ["iPhone", "iPad", "Android", "Windows", "Macintosh", "Linux"];

export const browsersLink = () => button("button.link", "Sign out…", showBrowsers);

function showBrowsers() {
  const [list, error] = [h("ul.browsers", { "aria-label": "Signed in", tabindex: -1 }), errorLine()];
  const about = h("p.dim", {}, "Signing out here also forgets this tab's drafts, and which files were read.");
  const dialog = new WorkDialog("Browsers that are signed in", "Sign out here", list, error, about);
  const end = (id) => call("DELETE", `/sign-ins/${id}`);

  function draw({ own, browsers }) {
    fill(list, browsers.map(({ id, at, agent }) => h("li", {},
      h("div", {}, h("p", {}, nameOf(agent)), h("p.dim", {}, `Since ${clock(at)}`)),
      id === own ? h("span.badge", {}, "This one")
      : actionButton("button.danger", "Sign out", error, async () => (draw(await end(id)), list.focus())))));
    dialog.offer(async () => {
      await end(own);
      announce("signed out");
      forgetAll();
      forgetMarks();
      location.reload(); // This also drops what only the page's memory has.
    });
  }
  dialog.load(() => get("/sign-ins"), draw);
}

function nameOf(agent) {
  const program = PROGRAMS.find(([word]) => agent.includes(word))?.[1];
  return facts(program, SYSTEMS.find((word) => agent.includes(word))) || "An unknown browser";
}
