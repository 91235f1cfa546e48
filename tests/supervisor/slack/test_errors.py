"""Each error that Slack documents for a method that we call has the effect of its class.

`make test` tries a seeded sample for each method, and `make torture` tries them all.
"""

import itertools
import json
import random

import pytest

from longwatch.supervisor.slack.errors import Reach, reach_of
from tests.supervisor.slack.threads import session_of
from tests.support.fake_slack import OUTSIDER
from tests.support.site import eventually
from tests.support.slack_codes import ANY_METHOD, DOCUMENTED

PASSING, MESSAGE, CHANNEL, FATAL = Reach
METHODS = [method for method in DOCUMENTED if method != ANY_METHOD]
UNKNOWN = "from_the_future"
CODES_FOR_ONE_DAEMON = 8  # few enough to stay under Slack's rate limits


class Trial:
    """One error of one method, met in a channel of its own."""

    numbers = itertools.count(100)

    def __init__(self, site, slack, method, code):
        self.site, self.slack, self.method, self.code = site, slack, method, code
        self.reach, self.channel = reach_of(method, code), self.new_channel()

    def new_channel(self):
        return f"C{next(self.numbers)}"

    def fail(self, matches=lambda arguments: True):
        """A passing error comes once, and any other until it is lifted."""

        def is_struck(call):
            channel = call.get("channel") or call.get("channel_id") or self.channel
            return (self.reach is FATAL or channel == self.channel) and matches(call)

        times = {"times": 1} if self.reach is PASSING else {}
        self.fault = self.slack.fail(self.method, self.code, matches=is_struck, **times)

    def mention(self, words, thread=None, **options):
        return self.slack.mention(words, thread, channel=self.channel, **options)

    def texts(self, thread, count):
        return self.slack.texts(thread, count, self.channel)

    def is_answered(self, thread, words):
        return self.texts(thread, 1) == [("markdown", f"You said: {words}")]

    def root(self, channel=None):
        return self.slack.messages[channel or self.channel][0]

    def until_struck(self):
        eventually(lambda: self.fault.hits, f"a call of {self.method}")

    def until_reported(self, where=""):
        def is_reported():
            lines = self.site.health("slack")
            return any(f"{self.method}: {self.code}" in line and where in line for line in lines)

        eventually(is_reported, f"the status to name {self.code}")


def connecting(trial):
    site, slack = trial.site, trial.slack
    if site.daemon:
        site.shut_down()
    eventually(lambda: not slack.links)
    trial.fail()
    site.start()
    trial.until_struck()
    if trial.reach is FATAL:
        trial.until_reported("refused")
        assert site.session().ask("hi")["status"] == "answered" and trial.fault.hits == 1
    else:
        trial.fault.lift()
        eventually(lambda: slack.links, "the link")
        assert trial.is_answered(trial.mention("hi"), "hi")


def posting(trial):
    trial.fail(lambda call: trial.reach is not MESSAGE or "one" in call.get("markdown_text", ""))
    thread = trial.mention("one")
    if trial.reach in (CHANNEL, FATAL):
        trial.until_reported(trial.channel)
        if trial.reach is CHANNEL:
            other = trial.new_channel()
            assert trial.slack.answers(trial.slack.mention("fine", channel=other), 1, other)
        trial.fault.lift()
    else:
        trial.texts(thread, 1)  # with no new message to prompt a retry
    trial.mention("two", thread)
    form = "file" if trial.reach is MESSAGE else "markdown"
    assert trial.texts(thread, 2) == [(form, "You said: one"), ("markdown", "You said: two")]


def updating(trial):
    slack = trial.slack
    trial.fail(lambda call: trial.reach is not MESSAGE or "deploy" in call.get("blocks", ""))
    thread = trial.mention('use Bash {"command": "deploy"}')
    slack.click(slack.card(thread, 0, trial.channel), "Allow", channel=trial.channel)
    assert trial.texts(thread, 1) == [("markdown", '"allow"')]
    if trial.reach in (CHANNEL, FATAL):
        trial.until_reported(trial.channel)
        trial.fault.lift()
        trial.mention("again", thread)
    eventually(lambda: "button" not in json.dumps(slack.posts(thread, trial.channel)))


def deleting(trial):
    trial.fail()
    thread = trial.mention(f"gate {(gate := trial.site.work / trial.channel)}")
    eventually(lambda: trial.slack.posts(thread, trial.channel), "the progress message")
    gate.touch()
    trial.until_struck()
    trial.mention("next", thread)
    assert [words for _, words in trial.texts(thread, 2)] == ["before after", "You said: next"]
    if trial.reach is PASSING:
        eventually(lambda: len(trial.slack.posts(thread, trial.channel)) == 2)


def whispering(trial):
    def whispers():
        return [c for c in trial.slack.called(trial.method) if c["channel"] == trial.channel]

    trial.fail()
    trial.mention("let me in", user=OUTSIDER)
    assert trial.is_answered(trial.mention("hi"), "hi")
    eventually(lambda: len(whispers()) >= (2 if trial.reach is PASSING else 1))


def reacting(trial):
    trial.fail()
    assert trial.is_answered(trial.mention("hi"), "hi")
    trial.until_struck()
    if trial.reach is PASSING:
        eventually(lambda: trial.root().get("reactions") == ["eyes"])


def setting_status(trial):
    site, slack = trial.site, trial.slack
    trial.fail()
    thread = trial.mention(f"gate {(gate := site.work / trial.channel)}")
    trial.until_struck()
    if trial.reach is PASSING:
        eventually(lambda: trial.root().get("status") == "processing")
        gate.touch()
        return
    eventually(lambda: any(trial.code in line.get("error", "") for line in site.logs()))
    trial.fault.lift()
    gate.touch()
    trial.texts(thread, 1)
    eventually(lambda: "white_check_mark" in trial.root().get("reactions", ()))
    for channel, has_status in (
        (trial.channel, trial.reach is MESSAGE),
        (trial.new_channel(), trial.reach is not FATAL),
    ):
        ts = slack.mention("hi", channel=channel)
        (root,) = [message for message in slack.messages[channel] if message["ts"] == ts]
        sign = "'active'" if has_status else "white_check_mark"
        eventually(lambda root=root, sign=sign: sign in str(root), f"{sign} in {channel}")
    if trial.reach is FATAL:  # so that the next trial finds the status on
        site.shut_down()
        slack.connect()


def naming(trial):
    trial.fail(lambda call: call["user"] == f"U{trial.channel}")
    assert trial.is_answered(trial.mention(f"ask <@U{trial.channel}>"), f"ask @U{trial.channel}")

    def is_looked_up_again():  # no message waits for a name, so this takes until a limit is over
        trial.texts(trial.mention(f"ask <@U{trial.channel}>"), 1)
        return trial.slack.called(trial.method).count({"user": f"U{trial.channel}"}) > 1

    if trial.reach is PASSING:
        eventually(is_looked_up_again)


def listing_channels(trial):
    thread = trial.mention("one")
    trial.texts(thread, 1)
    trial.fail()
    trial.mention("missed", thread, deliver=False)
    trial.slack.drop_links()
    assert trial.texts(thread, 2)[1:] == [("markdown", "You said: missed")]


def reading_history(trial):
    slack = trial.slack
    trial.fail()
    missed = trial.mention("missed", deliver=False)
    elsewhere = slack.mention("fine", channel=(other := trial.new_channel()), deliver=False)
    slack.drop_links()
    if trial.reach is not PASSING:
        trial.until_reported(trial.channel)
        assert trial.reach is FATAL or slack.answers(elsewhere, 1, other)
        trial.fault.lift()
        slack.drop_links()
    assert trial.is_answered(missed, "missed")


def reading_a_thread(trial):
    trial.fail(lambda call: "latest" in call)
    thread = trial.slack.say("earlier", channel=trial.channel)
    trial.mention("hi", thread)
    if trial.reach is PASSING:
        assert trial.is_answered(thread, "hi")
        assert "earlier" in session_of(trial.site, thread, trial.channel).turns()[0]["context"]
    else:
        (_, warning), (_, answer) = trial.texts(thread, 2)
        assert trial.code in warning and answer == "You said: hi"


def describing_a_file(trial):
    trial.fail()
    thread = trial.mention("hi", files=[trial.slack.connect_file("a.txt", b"hello")])
    if trial.reach is PASSING:
        assert trial.is_answered(thread, "hi")
        assert session_of(trial.site, thread, trial.channel).turns()[0]["attachments"]
    else:
        (_, warning), (_, answer) = trial.texts(thread, 2)
        assert trial.code in warning and answer == "You said: hi"


def uploading(trial):
    trial.slack.fail("chat.postMessage", "invalid_blocks", matches=lambda c: "markdown_text" in c)
    trial.fail()
    form = "file" if trial.reach is PASSING else "plain"
    assert trial.texts(trial.mention("hi"), 1) == [(form, "You said: hi")]


SCENES = {
    "auth.test": connecting,
    "apps.connections.open": connecting,
    "agents.sessions.setStatus": setting_status,
    "chat.postMessage": posting,
    "chat.update": updating,
    "chat.delete": deleting,
    "chat.postEphemeral": whispering,
    "reactions.add": reacting,
    "conversations.history": reading_history,
    "conversations.replies": reading_a_thread,
    "users.conversations": listing_channels,
    "users.info": naming,
    "files.info": describing_a_file,
    "files.getUploadURLExternal": uploading,
    "files.completeUploadExternal": uploading,
}
SHARING_A_DAEMON = [
    ["auth.test", "apps.connections.open"],
    ["chat.delete", "chat.postEphemeral", "users.info", "agents.sessions.setStatus"],
    ["reactions.add", "chat.postMessage", "chat.update", "files.getUploadURLExternal"],
    ["conversations.history", "files.info"],
    ["users.conversations", "conversations.replies", "files.completeUploadExternal"],
]
ALWAYS = {
    "auth.test": ["team_added_to_org", "org_login_required"],
    "chat.postMessage": ["rate_limited", "invalid_blocks"],
    "agents.sessions.setStatus": ["not_authorized"],
}


def codes_of(method):
    return [*(DOCUMENTED[ANY_METHOD] | DOCUMENTED[method]), UNKNOWN]


def one_of_each_class(method):
    chooser, always = random.Random(method), ALWAYS.get(method, [])
    left = [reach for reach in Reach if reach not in {reach_of(method, code) for code in always}]
    if SCENES[method] is connecting:  # each costs a start, and only these two differ there
        left = [reach for reach in left if reach in (PASSING, FATAL)]
    classes = ([c for c in codes_of(method) if reach_of(method, c) is reach] for reach in left)
    return always + [chooser.choice(codes) for codes in classes]


def batches():
    for methods in SHARING_A_DAEMON:
        trials = [(method, code) for method in methods for code in one_of_each_class(method)]
        yield pytest.param(trials, id="+".join(methods))
    for method in METHODS:
        trials = [(method, code) for code in codes_of(method)]
        for first in range(0, len(trials), CODES_FOR_ONE_DAEMON):
            batch = trials[first : first + CODES_FOR_ONE_DAEMON]
            yield pytest.param(batch, id=f"{method}-{first}", marks=pytest.mark.torture)


def test_each_documented_code_has_its_reach():
    for method, codes in DOCUMENTED.items():
        assert {code: reach_of(method, code) for code in codes} == codes, method


def test_every_method_is_tried():
    assert sorted(itertools.chain(*SHARING_A_DAEMON)) == sorted(SCENES) == sorted(METHODS)


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("trials", [*batches()])
def test_an_error_reaches_as_far_as_its_class_says(site, slack, trials):
    for method, code in trials:
        if not site.daemon and SCENES[method] is not connecting:
            slack.connect()
        print(method, code)  # shown if it fails
        trial = Trial(site, slack, method, code)
        SCENES[method](trial)
        assert trial.fault.hits
        slack.faults.clear()
        slack.left.update(slack.messages)  # so that catching up does not slow with each trial


@pytest.mark.parametrize(
    ("method", "code", "reach"),
    [
        ("auth.test", "team_added_to_org", PASSING),
        ("auth.test", "org_login_required", PASSING),
        ("auth.test", "token_revoked", FATAL),
        ("chat.postMessage", "rate_limited", PASSING),
        ("chat.postMessage", "invalid_blocks", MESSAGE),
        ("chat.postMessage", "is_archived", CHANNEL),
        ("chat.postMessage", UNKNOWN, MESSAGE),
        ("chat.update", "is_archived", CHANNEL),  # which only other methods list
        ("agents.sessions.setStatus", "not_authorized", CHANNEL),
        ("agents.sessions.setStatus", "feature_disabled", FATAL),
    ],
)
def test_the_classes_that_matter_most(method, code, reach):
    assert reach_of(method, code) is reach


@pytest.mark.slow
def test_a_thread_that_cannot_be_read_holds_up_no_other_in_its_channel(site, slack):
    threads = [slack.connect().mention("one"), slack.mention("two")]
    for thread in threads:
        slack.answers(thread, 1)
    fault = slack.fail("conversations.replies", UNKNOWN, matches=lambda c: c["ts"] == threads[0])
    for thread in threads:
        slack.say("missed", thread, deliver=False)
    slack.drop_links()
    assert slack.answers(threads[1], 2)[1] == "You said: missed"
    fault.lift()
    slack.drop_links()
    assert slack.answers(threads[0], 2)[1] == "You said: missed"
