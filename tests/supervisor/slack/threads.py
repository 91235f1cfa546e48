"""What the tests of Slack's threads share."""

import json
import threading

from longwatch.parsers import Question
from tests.support.fake_slack import BOT
from tests.support.site import Session, eventually


def is_answer(method, arguments):
    return method == "chat.postMessage" and "markdown_text" in arguments


def once(action, matches=is_answer):
    """A hook that does this at the first matching call, and leaves that call with no reply."""
    done = threading.Event()

    def hook(method, arguments):
        if done.is_set() or not matches(method, arguments):
            return False
        action()
        done.set()
        return True

    hook.done = done
    return hook


def session_of(site, thread, channel="C1"):
    return Session(site, f"slack-{channel}-{thread}")


def escaped(typed):
    return typed.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


USE_BASH = 'use Bash {"command": "make"}'


def notices(slack, count=0):
    def found():
        with slack.lock:
            ours = [m for m in slack.messages["C1"] if m["user"] == BOT]
        return [m for m in ours if m["metadata"]["event_payload"]["id"].startswith("notice:")]

    eventually(lambda: len(found()) >= count, f"{count} notices")
    return found()


COLOUR = Question("Colour?", ("Red", "Dark blue"))
SIZE = Question("Size?", ("Small", "Large"))
EXTRAS = Question("Extras?", ("Ham", "Salt and pepper", "Egg"), multiple=True)


def asking(*questions):
    """The prompt that makes the quick agent ask them."""
    asked = [
        {
            "question": question.text,
            "multiSelect": question.multiple,
            "options": [{"label": x, "description": f"About {x}"} for x in question.options],
        }
        for question in questions
    ]
    return f"use AskUserQuestion {json.dumps({'questions': asked})}"


def heard(slack, thread, number=1):
    return json.loads(slack.answers(thread, number)[number - 1])


def record_of(site, thread, channel="C1"):
    return site.state / "slack/T1" / f"slack-{channel}-{thread}.json"
