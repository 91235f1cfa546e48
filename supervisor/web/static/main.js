// Picks the page from the address, and keeps the bar and the tab's title up to date.

import { connection, get, poll } from "./api.js";
import { empty, fill, h } from "./dom.js";
import { showOverview } from "./overview.js";
import { showSession } from "./session.js";

const page = document.getElementById("page");
let leaving = new AbortController();
let name = "";
let waiting = 0;
let signedOut = false;

function setTitle(newName = name) {
  name = newName;
  document.title = `${waiting ? `(${waiting}) ` : ""}${name ? `${name} · ` : ""}longwatch`;
}

function route() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const [, kind, id, at] = location.hash.split("/");
  const view = h(".view");
  fill(page, view);
  setTitle("");
  const shown = kind === "s" ? showSession(view, id, at, signal, setTitle) : showOverview(view, signal);
  shown.catch((error) => {
    fill(view, empty("That did not load", error.message, " ", h("a", { href: "#/" }, "All sessions")));
  });
}

connection.addEventListener("change", ({ detail }) => {
  document.getElementById("connection").hidden = detail !== "down";
  if (detail === "signed out" && !signedOut) {
    leaving.abort();
    const command = h("code", {}, "longwatch web");
    fill(page, empty("You are not signed in", "Run ", command, " for a new link. Each works once."));
  } else if (detail === "up" && signedOut) route();
  if (detail !== "down") signedOut = detail === "signed out";
});

poll(2, null, async () => {
  waiting = (await get("/v1/sessions", { state: "waiting" })).sessions.length;
  const badge = document.getElementById("needs-you");
  Object.assign(badge, { hidden: !waiting, textContent: `${waiting} waiting for you` });
  setTitle();
});

addEventListener("hashchange", route);
route();
