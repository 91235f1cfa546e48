// Picks the page from the address, and keeps the bar and the tab's title up to date.

import { connection, get, patiently } from "./shared/api.js";
import { showBoard } from "./report/board.js";
import { setUpBell } from "./frame/bell.js";
import { showChanges } from "./changes/page.js";
import { showComparison } from "./changes/compare.js";
import { empty, fill, h, withCode } from "./shared/dom.js";
import { competeToLead, isLeading } from "./frame/leader.js";
import { showOverview } from "./overview/page.js";
import { showReport } from "./report/page.js";
import { showRequests } from "./report/requests.js";
import { currentPlace } from "./shared/routes.js";
import { showSchedules } from "./schedules/page.js";
import { showSession } from "./session/page.js";
import { showAway } from "./session/away.js";
import { showWalls } from "./session/walls.js";
import { returnToPlace, signInPage } from "./frame/sign-in.js";
import { followNews, news, watch } from "./shared/streams.js";
import { showUsage } from "./usage/page.js";

const PAGES = new Map(Object.entries({
  board: showBoard, compare: showComparison, report: showReport, requests: showRequests, schedules: showSchedules,
  usage: showUsage,
}));
const TABS = new Map(Object.entries({ changes: showChanges, walls: showWalls }));
const [page, navigation, needsYou] = ["page", "pages", "needs-you"].map((id) => document.getElementById(id));
const otherTabs = new BroadcastChannel("waiting"); // Those that are hidden hear nothing from the daemon.
let leaving = new AbortController();
let name = "";
let waiting = 0;
let signedOut = false;

// Each is given `{ view, parts, query, signal, setTitle }`. `signal` is aborted when the page is left.
function pageAt([kind, , tab]) {
  if (!location.hash) return chooseFirstPage;
  if (kind === "s") return TABS.get(tab) ?? showSession;
  return PAGES.get(kind) ?? showOverview;
}

// Whoever comes back wants to know what has happened. Whoever is new wants the form.
async function chooseFirstPage({ signal }) {
  const { sessions, silent = {} } = await patiently(() =>
    get("/v1/sessions", { limit: 1, all_hosts: true }, { signal }), signal);
  if (location.hash) return; // The person has gone elsewhere, and that is about to be drawn.
  history.replaceState(null, "", sessions.length || Object.keys(silent).length ? "#/report" : "#/");
  route();
}

function drawBar() {
  document.title = `${waiting ? `(${waiting}) ` : ""}${name ? `${name} · ` : ""}longwatch`;
  needsYou.hidden = !waiting;
  fill(needsYou, String(waiting), h("span", {}, " waiting"), h("span", {}, " for you"));
}

function markPlace([kind = ""]) {
  for (const anchor of navigation.children) anchor.ariaCurrent = anchor.hash === `#/${kind}` ? "page" : null;
}

function route() {
  leaving.abort();
  if (signedOut) return showSignedOut();
  leaving = new AbortController();
  const { signal } = leaving;
  const { parts, query } = currentPlace();
  const view = h(".view");
  const setTitle = (title) => signal.aborted || ((name = title), drawBar());
  fill(page, view);
  setTitle("");
  markPlace(parts);
  const shown = { view, parts, query, signal, setTitle };
  pageAt(parts)(shown).catch((error) => {
    if (error.isHostAway && parts[0] === "s") return showAway(shown, error);
    if (error.isHostAway) news.addEventListener("resumed", route, { signal });
    fill(view, empty("That did not load", withCode(error.message), " ", h("a", { href: "#/" }, "All sessions")));
  });
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
}

// Nothing of the work stays on the screen. Drafts are back after the next sign-in.
function showSignedOut() {
  [name, waiting] = ["", 0];
  drawBar();
  closeDialogs();
  fill(document.getElementById("toasts"));
  fill(page, signInPage());
}

connection.addEventListener("change", ({ detail }) => {
  document.getElementById("connection").hidden = detail !== "down";
  if (detail === "down" || signedOut === (detail === "signed out")) return;
  signedOut = !signedOut;
  document.getElementById("bell").hidden = navigation.hidden = signedOut;
  route();
});

async function countWaiting() {
  waiting = (await get("/v1/sessions", { state: "waiting", all_hosts: true })).sessions.length;
  otherTabs.postMessage(waiting);
  drawBar();
}

otherTabs.onmessage = ({ data }) => signedOut || ((waiting = data), drawBar());

// A dialog is about the page that it was opened on. A mere redraw has no new address.
addEventListener("hashchange", ({ newURL }) => (newURL && closeDialogs(), route()));
returnToPlace();
route();
setUpBell();
competeToLead(followNews(isLeading));
watch(new AbortController().signal, ({ sessions }) => sessions.length, countWaiting, () => {}, { whileHidden: true });
