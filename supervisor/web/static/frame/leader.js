// Of all the console's tabs, one leads: the one that was used last, or any other once that is closed.
// Only it follows the daemon while it is hidden, since a browser has six connections for them all.

const LOCK = "leader";
let leads = false;

export const isLeading = () => leads;

export function competeToLead(onChange) {
  if (!navigator.locks) return; // Plain http to another machine has none, and then no tab leads.
  let claim = null;
  const become = (value) => ((leads = value), onChange());

  function ask({ steal }) {
    claim?.abort();
    const mine = (claim = new AbortController());
    const holdForEver = () => new Promise(() => become(true));
    navigator.locks.request(LOCK, steal ? { steal } : { signal: mine.signal }, holdForEver).catch((error) => {
      if (mine !== claim || error.name !== "AbortError") return;
      become(false); // Another tab took over.
      ask({ steal: false });
    });
  }

  const takeOver = () => document.hidden || leads || ask({ steal: true });
  addEventListener("focus", takeOver);
  document.addEventListener("visibilitychange", takeOver);
  ask({ steal: !document.hidden });
}
