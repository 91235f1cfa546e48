"""The small repository in which the guides take place, and what the scripted model does there."""

import json
import shlex
import threading
from typing import NamedTuple

from tests.support.model_server import Call, Reply, shell, words
from tests.support.site import PATIENCE

FILES = {
    ".gitignore": "__pycache__\n",
    "Makefile": "test:\n\t@python3 -B test_dates.py\n",
    "README.md": "# app\n\nA small web shop.\n",
    "cache.py": "LIFETIME = None\n",
    # For a requirements.txt, `init` would propose a setup that reaches beyond loopback.
    "constraints.txt": "flask==3.1.0\n",
    "dates.py": "def is_leap(year):\n    return False\n",
    "login.py": 'def after_login(request):\n    return "/"\n',
    "test_dates.py": (
        "from dates import is_leap\n\n"
        "for year, expected in {2023: False, 2024: True, 1900: False}.items():\n"
        "    if is_leap(year) != expected:\n"
        '        raise SystemExit(f"FAILED: is_leap({year}) should be {expected}")\n'
        'print("3 passed")\n'
    ),
}


class Edit(NamedTuple):
    path: str
    old: str
    new: str

    def calls(self, cli):
        if cli != "claude":
            return [shell(cli, shlex.join(["sed", "-i", f"s/{self.old}/{self.new}/", self.path]))]
        change = {"file_path": self.path, "old_string": self.old, "new_string": self.new}
        return [Call("Read", {"file_path": self.path}), Call("Edit", change)]


LEAP = "year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)"
LONG_ANSWER = (
    "login.py checks the password and starts a session.\n",
    "It then sends every user to the front page, whichever page they had asked for.",
)
OPEN_REDIRECT = {
    "file": "login.py",
    "line": 2,
    "severity": "critical",
    "message": "This is an open redirect. Accept only a local path.",
}
REJECTION = {
    "summary": "It returns to the page, but trusts the address.",
    "findings": [OPEN_REDIRECT],
    "verdict": "request_changes",
}
HELPER = {"name": "deps", "prompt": "Update the dependencies", "land": True}
# Words of a prompt, its answer, and the steps before that answer. The first that fits counts.
SCENES = {
    "+    return local(": (json.dumps({"summary": "", "findings": [], "verdict": "approve"}),),
    "Review the work that another agent did": (json.dumps(REJECTION),),
    "This is an open redirect": (
        "Only a local path is followed now.",
        Edit("login.py", "request.next", "local(request.next)"),
    ),
    "Go on until it is approved": ("The redirect is in place.",),
    "How many packages": ("One.", Call("StructuredOutput", {"packages": 1})),
    "Hand the upkeep": (
        "The helper has updated flask, and that lands on my branch.",
        Call("mcp__longwatch__start_task", HELPER),
        Call("mcp__longwatch__wait_for_tasks", {"names": ["deps"]}),
    ),
    "is_leap(1900)": (
        "I had missed the rule for centuries.",
        Edit("dates.py", "year % 4 == 0", LEAP),
    ),
    "What does this repository do?": ("It is a small web shop with a login and a page cache.",),
    "Fix the redirect": (
        "Users now return to the page that they asked for.",
        Edit("login.py", '"/"', "request.next"),
    ),
    "Keep the query string": (
        "The query string is kept too.",
        Edit("login.py", "request.next", "request.next + request.query"),
    ),
    "Make the cache expire": (
        "Pages now expire after five minutes.",
        Edit("cache.py", "None", "300"),
    ),
    "Fix the date tests": (
        "Every fourth year is now a leap year.",
        Edit("dates.py", "False", "year % 4 == 0"),
    ),
    "Update the dependencies": (
        "I updated flask to its latest patch release.",
        Edit("constraints.txt", "3.1.0", "3.1.1"),
    ),
    "Add the tax": (
        "Prices now include the tax.",
        Edit("src/shop/__init__.py", "return cents", "return cents * 120 // 100"),
    ),
    "Make slugs lower case": (
        "Slugs are now in lower case.",
        Edit("slug/index.js", "=> title", "=> title.toLowerCase()"),
    ),
    "Delete the build directory": ("The build directory is gone.", "rm -rf build"),
    "Review the last commit": ("I found nothing to change.",),
}


def _calls(cli, step):
    if isinstance(step, Edit):
        return step.calls(cli)
    return [step if isinstance(step, Call) else shell(cli, step)]


class Story:
    """Takes the place of `model_server.script`. Its long answer pauses until `go_on` is set."""

    def __init__(self):
        self.go_on = threading.Event()

    def __call__(self, cli, history):
        last = max(i for i, entry in enumerate(history) if entry.kind == "user")
        prompt = history[last].text
        if "Explain the login" in prompt:
            return Reply(self._long_answer())
        scene = next((scene for words_, scene in SCENES.items() if words_ in prompt), None)
        answer, *steps = scene or (f"The story has no answer to: {prompt}",)
        calls = [call for step in steps for call in _calls(cli, step)]
        done = sum(entry.kind == "result" for entry in history[last:])
        return Reply(calls=[calls[done]]) if done < len(calls) else Reply(words(answer))

    def _long_answer(self):
        yield LONG_ANSWER[0]
        self.go_on.wait(PATIENCE)
        yield from words(LONG_ANSWER[1])
