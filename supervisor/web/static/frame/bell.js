// The switch for notifications. It holds for all of a browser's tabs, and only the leading one raises them.

import { toast } from "../shared/actions.js";
import { isLeading } from "./leader.js";
import { closeNotifications, raiseNotifications } from "./notifications.js";

const SETTING = "notifications";
const NO_TLS = "Notifications need an https address, or localhost.";
const NO_SUPPORT = "This browser has no notifications. On an iPhone, add the console to the home screen first.";
const BLOCKED = "The browser blocks notifications from this site. Allow them in its settings, and try again.";

const bell = document.getElementById("bell");
const isSupported = Boolean(window.Notification && navigator.serviceWorker && navigator.locks);
const isOn = () => isSupported && Notification.permission === "granted" && localStorage.getItem(SETTING) === "on";
const register = () => navigator.serviceWorker.register("/service-worker.js");
const draw = () => (bell.ariaPressed = isOn());

export function setUpBell() {
  bell.onclick = async () => {
    toast(await (isOn() ? turnOff() : turnOn()).catch((error) => `Notifications did not start: ${error.message}`));
    draw();
  };
  if (!isSupported) return;
  addEventListener("storage", draw);
  addEventListener("focus", draw); // The permission may have been taken back.
  raiseNotifications(() => isLeading() && isOn());
  if (isOn()) register().catch(console.warn); // A browser may drop a worker that it thinks unused.
  draw();
}

// These two return what to tell the person.
async function turnOn() {
  if (!isSupported) return isSecureContext ? NO_SUPPORT : NO_TLS;
  if ((await Notification.requestPermission()) !== "granted") return BLOCKED;
  await register();
  localStorage.setItem(SETTING, "on");
  return "Notifications are on, for as long as the console is open.";
}

async function turnOff() {
  localStorage.removeItem(SETTING);
  await closeNotifications();
  return "Notifications are off.";
}
