"""From a message to the first text of its answer, with the real CLIs and the scripted model."""

import contextlib
import statistics
import subprocess
import time
import uuid

from benchmarks import rig
from benchmarks.rig import new_site, report, send
from longwatch.parsers import PARSERS, Options, Prompt, TextDelta

PROMPT, MODELS_PAUSE = "count 2 20", 0.02
TYPING_SECONDS = 2.0  # A short message takes about this long to type.


class Direct:
    """A CLI on pipes, read by our parser."""

    def __init__(self, site, kind, resume=None):
        settings = site.settings["providers"][kind]
        options = Options(cwd=str(site.work), sandbox=settings.get("sandbox"), resume=resume)
        self.parser = PARSERS[kind](options)
        self.process = site.spawn(
            *self.parser.arguments(),
            command=settings["command"],
            env=site.env | settings["env"] | dict(self.parser.environment),
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
        self.process.stdin.write(self.parser.handshake())
        while not self.parser.ready:
            self._read()

    def _read(self):
        data = self.process.stdout.read(65536)
        assert data, "the CLI has ended"
        events = self.parser.feed(data)
        self.process.stdin.write(self.parser.data_to_send())
        return events

    def await_first_text(self):
        self.process.stdin.write(self.parser.prompt(Prompt(str(uuid.uuid4()), PROMPT)))
        while not any(isinstance(event, TextDelta) for event in self._read()):
            pass

    def finish_turn(self):
        while self.parser.in_turn:
            self._read()
        time.sleep(0.05)

    def close(self):
        self.process.stdin.close()
        self.process.wait()


def through_the_daemon(session):
    with rig.subscribe(session) as stream:
        seconds = rig.timed(
            lambda: (send(session, PROMPT), rig.read_until([stream], b"text_delta"))
        )
        rig.read_until([stream])
    time.sleep(0.05)
    return seconds


def compare(what, rounds, beside, target):
    ours, theirs = (
        1000 * (statistics.median(times) - MODELS_PAUSE) for times in zip(*rounds, strict=True)
    )
    figure, beside = f"{ours:.1f} ms, {ours / theirs:.2f}x", f"{beside}: {theirs:.1f} ms"
    report(what, figure, beside, f"{target}x", ours / theirs <= target)


def warm_agent():
    """Turn about, with the same history on both sides."""
    for kind in ("claude", "codex"):
        with new_site() as site:
            session, direct, rounds = site.start().session(kind), Direct(site, kind), []
            for _ in range(43):
                theirs = rig.timed(direct.await_first_text)
                direct.finish_turn()
                rounds.append((through_the_daemon(session), theirs))
            compare(f"first text, warm {kind}", rounds[3:], "directly", 1.2)


def after_idle_exit():
    """Both sides resume a conversation. Ours is told of typing, as `chat` and the console do."""
    for kind in ("claude", "codex"):
        with new_site() as site:
            site.configure(pool={"idle_timeout": f"{TYPING_SECONDS + 1}s"})
            session, conversation, rounds = site.start().session(kind), None, []
            for _ in range(8):
                started = time.perf_counter()
                with contextlib.closing(Direct(site, kind, conversation)) as direct:
                    direct.await_first_text()
                    theirs = time.perf_counter() - started
                    direct.finish_turn()
                    conversation = direct.parser.conversation_id
                session.until(lambda snapshot: not snapshot["pid"])
                session.post("typing")
                time.sleep(TYPING_SECONDS)
                rounds.append((through_the_daemon(session), theirs))
            compare(f"first text after idle exit, {kind}", rounds[1:], "started cold", 0.3)
