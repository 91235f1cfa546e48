// A session's last review: its verdict above the diff, and each finding under its line.

import { button } from "../shared/actions.js";
import { get, sessionPath } from "../shared/api.js";
import { h, redrawer } from "../shared/dom.js";
import { age, exact, facts } from "../shared/format.js";
import { visible } from "../shared/sections.js";

const VERDICTS = {
  running: ["running", "Under way"],
  approved: ["running", "Approved"],
  changes_requested: ["failed", "Changes requested"],
  failed: ["failed", "No verdict"],
};
const TONES = { critical: "failed", major: "waiting", minor: "idle" };
const EARLIER = "The files have changed since, so its findings are not put on their lines.";

// Its event is "change".
export class Findings extends EventTarget {
  #review = null;

  // `brief` is the `review` of the session's summary.
  async read(id, brief, signal) {
    const latest = brief && (await get(sessionPath(id, "reviews", brief.id), { timeout: 0 }, { signal }));
    if (JSON.stringify(latest) === JSON.stringify(this.#review)) return;
    this.#review = latest;
    this.dispatchEvent(new Event("change"));
  }

  // A line's number means something only in the very files that were reviewed.
  on(path, tree) {
    return tree && this.#review?.tree === tree ? this.#review.findings.filter(({ file }) => file === path) : [];
  }

  // `draw(changes)` takes the diff that is shown. `reveal(finding)` goes to one that is on its line.
  card(reveal) {
    const element = h("section.card.padded.verdict", { "aria-label": "Review" });
    const draw = redrawer(element, ([review, isCurrent, paths]) => {
      if (!review) return null;
      const [kind, words] = VERDICTS[review.verdict];
      const about = facts(`by ${review.provider}`, review.focus && `of “${review.focus}”`, age(review.at));
      const row = (finding) => {
        const place = facts(visible(finding.file), finding.line && `line ${finding.line}`) || "The work as a whole";
        const isPlaced = isCurrent && paths.includes(finding.file);
        const lead = isPlaced ? button("button.link", place, () => reveal(finding)) : place;
        return h("li", {}, h("p", {}, severityOf(finding), " ", lead), h("p.plain", {}, exact(finding.message)));
      };
      return [
        h("header", {}, h("h2", {}, "Review"), h(`span.badge.${kind}`, {}, words), h("span.dim", {}, exact(about))),
        h("p.plain", {}, exact(review.summary || review.error)),
        review.tree && !isCurrent && h("p.changes-note", {}, EARLIER),
        review.findings.length && h("ul", { tabindex: 0, "aria-label": "Findings" }, review.findings.map(row)),
      ];
    });
    const named = (files) => files.map(({ path }) => path).filter((path) => this.on(path, this.#review?.tree).length);
    const show = ({ tree, files }) => draw([this.#review, this.#review?.tree === tree, this.#review && named(files)]);
    return { element, draw: show };
  }
}

const severityOf = ({ severity }) => h(`span.badge.${TONES[severity]}`, {}, severity);

// `adopt` makes a comment of it, and is left out where there is no line to comment on.
export function findingCard(finding, adopt) {
  return h(".card.comment.finding", { tabindex: -1 },
    h("p.dim", {}, severityOf(finding), " ", facts("Reviewer", !adopt && finding.line && `line ${finding.line}`)),
    h("p.plain", {}, exact(finding.message)),
    adopt && h(".actions", {}, button("button.link", "Add to my comments", adopt)));
}
