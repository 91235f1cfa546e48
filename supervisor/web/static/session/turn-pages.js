// Reads a conversation outwards from one place, a page at a time, up to where its event stream begins.

import { get, patiently, sessionPath } from "../shared/api.js";

const PAGE = 20;

// An answer is stored after the messages that came `during` it. So that they are drawn together,
// the turns at the edge of a page wait for the next page.
export class TurnPages {
  older; // These two are cursors, or null when there is no more that way.
  newer;
  answers = NaN; // The number of the last answer, once `newer` is null.
  duringNext = []; // These came during the answer that follows all the turns given so far.
  #mayBeIncomplete = [];

  constructor(sessionId, end, start, signal) {
    Object.assign(this, { sessionId, end, signal, older: start ?? end, newer: start ?? null });
  }

  // `first` is the turn at the start, if one was given.
  async aroundStart() {
    const hasStart = Boolean(this.newer);
    const [before, after] = await Promise.all([this.#readOlder(), hasStart ? this.#readNewer() : []]);
    return { turns: this.#trimEnd(this.#trimStart([...before, ...after])), first: after[0] };
  }

  async earlier() {
    return this.#trimStart([...(await this.#readOlder()), ...this.#mayBeIncomplete]);
  }

  async later() {
    return this.#trimEnd([...this.duringNext, ...(await this.#readNewer())]);
  }

  async #readOlder() {
    const page = await this.#read("newest", this.older);
    if (this.older === this.end) this.answers = page.answers_before;
    this.older = page.next;
    return page.turns.reverse();
  }

  async #readNewer() {
    const page = await this.#read("oldest", this.newer);
    this.answers = page.answers_before + page.turns.filter(isAnswer).length;
    this.newer = page.next;
    return page.turns;
  }

  #read(order, after) {
    const query = { order, after, before: this.end, limit: PAGE, count: true };
    return patiently(() => get(sessionPath(this.sessionId, "turns"), query, { signal: this.signal }), this.signal);
  }

  #trimStart(turns) {
    const first = turns.findIndex((turn) => !turn.during);
    this.#mayBeIncomplete = this.older && first >= 0 && isAnswer(turns[first]) ? turns.splice(0, first + 1) : [];
    return turns;
  }

  #trimEnd(turns) {
    this.duringNext = turns.splice(turns.findLastIndex((turn) => !turn.during) + 1);
    return turns;
  }
}

export const isAnswer = (turn) => turn.role === "assistant";

// Each turn with those that came during it, as `{ turn, during }`.
export function grouped(turns) {
  const [groups, during] = [[], []];
  for (const turn of turns) {
    if (turn.during) during.push(turn);
    else groups.push({ turn, during: isAnswer(turn) ? during.splice(0) : [] });
  }
  return [...groups, ...during.map((turn) => ({ turn, during: [] }))];
}
