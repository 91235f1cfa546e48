// Of all the console's tabs, one leads: the one that was used last, or any other once that is closed.

const LOCK = "leader";

// `onChange` is told whether this tab leads.
export function competeToLead(onChange) {
  let isLeading = false;
  let claim = null;

  function ask({ steal }) {
    claim?.abort();
    const mine = (claim = new AbortController());
    const holdForEver = () => new Promise(() => onChange((isLeading = true)));
    navigator.locks.request(LOCK, steal ? { steal } : { signal: mine.signal }, holdForEver).catch((error) => {
      if (mine !== claim || error.name !== "AbortError") return;
      onChange((isLeading = false)); // Another tab took over.
      ask({ steal: false });
    });
  }

  const takeOver = () => document.hidden || isLeading || ask({ steal: true });
  addEventListener("focus", takeOver);
  document.addEventListener("visibilitychange", takeOver);
  ask({ steal: !document.hidden });
}
