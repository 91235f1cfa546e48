"""The promises about work that was cut off. The rules and the numbers are the docs'."""

COVERED = {
    "none": (),
    "provider": ("usage_limit", "outage"),
    "all": ("usage_limit", "outage", "death", "stall"),
}
MAX_CRASHES, MAX_FRUITLESS_CRASHES, MAX_FRUITLESS_TRIES = 20, 5, 60


def check_tries(require, turns, recover):
    """Each turn that a covered cause cut off names one try, and there is no other."""
    planned = {}  # By a try's id, these are the answers of its work that came before it.
    for turn in turns:
        if turn.source == "recovery":
            before = planned.get(turn.message_ids[0])
            require(before, "a try follows no turn that was cut off", turn)
            is_same = not before or _check_of(turn) == _check_of(before[-1])
            require(is_same, "a try lost its check", turn)
        elif turn.role == "assistant":
            _check_what_follows(require, turn, planned, recover)


def _check_what_follows(require, turn, planned, recover):
    before = next((planned[key] for key in turn.message_ids if key in planned), [])
    if before and before[-1].until:
        require(_check_of(turn) == _check_of(before[-1]), "a try lost its check", turn)
    if turn.next_try:
        planned[turn.next_try.message_id] = [*before, turn]
        require("stopped by" not in turn.error, "work that was stopped went on", turn)
        require(turn.error_cause in COVERED[recover], "a try was not wanted", recover, turn)
    elif turn.error_cause in COVERED[recover]:
        is_given_up = "gave up" in turn.error and _is_hopeless([*before, turn])
        require(is_given_up, "work that was cut off was dropped", recover, turn)


def _is_hopeless(answers):
    def ends_in(count, causes):
        last = answers[-count:]
        return len(last) == count and all(a.error_cause in causes and not a.text for a in last)

    return (
        sum(answer.error_cause == "death" for answer in answers) > MAX_CRASHES
        or ends_in(MAX_FRUITLESS_CRASHES, ("death",))
        or ends_in(MAX_FRUITLESS_TRIES, COVERED["provider"])
    )


def _check_of(turn):
    until = turn.until
    return until and (until.command, until.first_message_id, until.round, until.rounds)


def unbegun_tries(turns):
    planned = {turn.next_try.message_id for turn in turns if turn.next_try}
    return planned.difference(key for turn in turns for key in turn.message_ids)
