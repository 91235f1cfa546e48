"""Each of these takes one safeguard out of the daemon, to show that the simulation can fail."""

from longwatch.store import journal, records, rounds, setbacks, turn_log
from longwatch.store.inbox import inbox_log
from longwatch.store.jsonl import Writer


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


SAFEGUARDS = {
    "the inbox's sync": _inbox_sync,
    "the conversation's sync": _answer_sync,
    "the check for a known message": _duplicate_check,
    "the replay check": _replay_check,
    "the id of a check's next round": _round_id,
    "the id of a notice": _notice_id,
    "the hold after a failure": _hold,
}
