"""Checks that pass or wait when a test wants them to."""

# It counts its runs in `runs`, and passes at the third.
THIRD_TIME = 'echo >>runs; n=$(git grep --no-index -hc "" runs); echo "run $n"; [ "$n" -ge 3 ]'
GATED = "touch began; echo >>runs; while [ ! -e go ]; do sleep 0.01; done; echo broken; exit 7"


def checks(session):
    return [turn for turn in session.turns("system") if turn["notice"] == "check"]


def outcomes(session):
    return [turn["check"]["outcome"] for turn in checks(session)]


def sleepers(site):
    return [argv for argv in site.commands().values() if argv == ["sleep", "905"]]
