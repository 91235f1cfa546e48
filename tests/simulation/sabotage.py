"""Each of these takes one safeguard out of the daemon, to show that the simulation can fail."""

from msgspec.structs import replace

from longwatch.store import (
    journal,
    ledger,
    records,
    recoveries,
    reviews,
    rounds,
    setbacks,
    turn_log,
)
from longwatch.store.inbox import inbox_log
from longwatch.store.jsonl import Writer
from longwatch.supervisor.forges import github
from longwatch.supervisor.service.merge_queue import dependents, parts
from longwatch.supervisor.service.review import review_texts
from longwatch.supervisor.sessions import pauses


def _inbox_sync():
    inbox_log.Writer = lambda *path, **options: Writer(*path, **options, sync="flush")


def _answer_sync():
    turn_log.Writer = lambda *path, **options: Writer(*path, **options | {"sync": "flush"})


def _duplicate_check():
    inbox_log.Inbox.find = inbox_log.Inbox.check = lambda *_: None


def _replay_check():
    attach = turn_log.TurnLog.attach

    def forgetful(self, *arguments):
        attach(self, *arguments)
        self.stored_position = -1

    turn_log.TurnLog.attach = forgetful


def _round_id():
    named = rounds.next_message
    rounds.next_message = lambda turn: rounds.replace(named(turn), id=records.new_id())


def _notice_id():
    journal.key_of = lambda *_: records.new_id()


def _hold():
    setbacks.after = lambda *_: None


def _proof_that_nothing_ran():
    recoveries.shows_output = lambda *_: False


def _try_after_a_crash():
    catch_up = ledger.Ledger._catch_up

    def forgetful(self):
        self._go_on_after = lambda _answer: None
        try:
            catch_up(self)
        finally:
            del self._go_on_after

    ledger.Ledger._catch_up = forgetful


def _try_id():
    go_on = ledger.Ledger._go_on_after

    def with_a_new_id(self, answer):
        if answer.next_try and self.inbox.find(answer.next_try.message_id):
            answer = replace(answer, next_try=replace(answer.next_try, message_id=records.new_id()))
        go_on(self, answer)

    ledger.Ledger._go_on_after = with_a_new_id


def _stop_of_a_try():
    plan = recoveries.plan

    def heedless(turn, *arguments):
        if turn.text and turn.error.startswith("stopped by"):
            turn.error_cause = "outage"
        plan(turn, *arguments)

    recoveries.plan = heedless


def _check_of_a_try():
    named = recoveries.next_message
    recoveries.next_message = lambda *arguments: replace(named(*arguments), until=None)


def _final_notice():
    ledger.event_for = lambda *facts: (e := journal.event_for(*facts)) and replace(e, final=True)


def _pause():
    pauses.Pauses.note_limit = lambda *_: None


def _stored_pause():
    pauses.Pauses.load = lambda *_: None


def _single_trial():
    pauses.TRIAL_SECONDS = 0


def _check_of_the_merge():
    parts.Passed.__contains__ = lambda *_: True


def _wait_for_a_dependency():
    dependents._has_passed = lambda _: True


def _verdict():
    judged = review_texts.judged
    review_texts.judged = lambda *facts: replace(judged(*facts), verdict="approved")


def _stored_review():
    find, forgotten = reviews.find, set()

    def forgetful(layout, *key):
        if (found := find(layout, *key)) and key not in forgotten:
            return forgotten.add(key)
        return found

    reviews.find = forgetful


def _look_for_a_comment():
    comments = github.GitHub.comments

    async def without_our_answers(self, number):
        return [each for each in await comments(self, number) if " status " in each.text]

    github.GitHub.comments = without_our_answers


SAFEGUARDS = {
    "the check of the merge": _check_of_the_merge,
    "the wait for a dependency": _wait_for_a_dependency,
    "a reviewer's verdict": _verdict,
    "the stored review": _stored_review,
    "the look for a comment": _look_for_a_comment,
    "the inbox's sync": _inbox_sync,
    "the conversation's sync": _answer_sync,
    "the check for a known message": _duplicate_check,
    "the replay check": _replay_check,
    "the id of a check's next round": _round_id,
    "the id of a notice": _notice_id,
    "the hold after a failure": _hold,
    "the proof that nothing ran": _proof_that_nothing_ran,
    "the try after a crash": _try_after_a_crash,
    "the id of a try": _try_id,
    "the end of stopped work": _stop_of_a_try,
    "the check of a try": _check_of_a_try,
    "the wait for the final notice": _final_notice,
    "the pause": _pause,
    "the stored pause": _stored_pause,
    "the single trial": _single_trial,
}
