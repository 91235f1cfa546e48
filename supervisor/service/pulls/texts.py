"""What an agent is told from a forge, and what is published there of its work."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence

from longwatch.store import Layout, catalog, history
from longwatch.store.journal import key_of
from longwatch.store.pulls import Pull, Round, Take

from ...config.keys import Config
from ...config.secrets import read_secret
from ...errors import ConfigError
from ...forges import posting, reading
from ...forges.facts import Check
from ...processes.environment import SECRET_NAME
from ...sessions.project_folders import project_folders
from ...wording import pull_facts
from ...workspaces.copied_secrets import Copied, Secrets
from ..review import land_wishes
from ..sessions import unlanded
from .outlook import Remark

SOURCE = "forge"
MAX_FAILURES_SHOWN, MAX_SAID_CHARS, MAX_PROMPT_CHARS = 5, 3000, 100_000
CONTEXT = (
    "[longwatch] This comes from the project's forge. Once your work has passed its check, "
    "longwatch commits and pushes it, and publishes your last answer there. So do not push, and "
    "end with a short account for the people who will read it. If you cannot go on, change nothing "
    "and say what you need."
)
REMOVED = "longwatch has stopped, since its session was removed."
LEFT_OPEN_MARK = f"{posting.MARK}merged -->"
COMMIT_MESSAGES = {
    "ci": "Mend what the CI found",
    "feedback": "Do what the reviewers asked",
    "base": "Resolve the conflicts",
    "branch": "Resolve the conflicts",
}

# For the agent


def task(take: Take, comments: Sequence[Remark], own_words: str) -> str:
    parts = [f"Issue {take.issue}: {take.title}", take.text, *(each.text for each in comments)]
    return "\n\n".join(
        filter(None, ("\n\n".join(filter(None, parts))[:MAX_PROMPT_CHARS], own_words))
    )


def fitting(remarks: Iterable[Remark]) -> list[Remark]:
    """As many as one message has room for. The rest wait for the next round."""
    room, kept = MAX_PROMPT_CHARS, list[Remark]()
    for remark in remarks:
        if kept and len(remark.text) > room:
            break
        kept.append(remark._replace(text=remark.text[:room]))
        room -= len(remark.text)
    return kept


def feedback(failed: Sequence[Check], logs: Mapping[str, str], remarks: Sequence[Remark]) -> str:
    parts = []
    if failed:
        parts.append(
            "Your work has failed the CI of its pull request. Mend it, or say why you cannot."
        )
    for check in failed[:MAX_FAILURES_SHOWN]:
        said = check.name + ":", check.said[:MAX_SAID_CHARS], logs.get(check.name, "")
        parts.append(reading.plain("\n".join(filter(None, said))).strip())
    if more := [check.name for check in failed[MAX_FAILURES_SHOWN:]]:
        parts.append(reading.plain(f"These have failed too: {', '.join(more)}"[:MAX_SAID_CHARS]))
    if remarks:
        parts.append(
            "People who maintain the project have commented. Do as they ask, or say why not."
        )
    return "\n\n".join([*parts, *(each.text for each in remarks)])


# For the forge


class Publisher:
    """Knows what of one session must not be published. Everything here blocks."""

    def __init__(self, config: Config, session_id: str, token: str) -> None:
        self._layout, self._id = Layout(config.state_dir), session_id
        meta = catalog.read_meta(self._layout, session_id)
        assert meta.worktree
        project = config.projects.get(meta.project)
        copied = Copied(
            *project_folders(config, session_id, meta), project.copy if project else None
        )
        self._copies = Secrets(self._layout, session_id, copied)
        folders = str(self._layout.worktree(session_id)), meta.worktree.repository
        self._folders = {*folders, *map(os.path.realpath, folders)}
        self._secrets = {token, *meta.env.values(), *_secrets_of(config)}

    def clean(self, text: str) -> str:
        text = reading.plain(text[: 4 * posting.MAX_QUOTED_CHARS])
        return posting.without_private(
            text, self._folders, {*self._secrets, *self._copies.found_in(text)}
        )

    def quote(self, text: str) -> str:
        return posting.quoted(self.clean(text))

    def opening(self, pull: Pull, given: str, composed: str) -> tuple[str, str]:
        """Its title and its text. A message that a person has `given` stays as they wrote it."""
        title, _, own = given.partition("\n")
        if pull.take:
            title = title or posting.title(self.clean(pull.take.title))
            asked = f"Closes #{pull.take.issue}"
        else:
            title = title or posting.title(self.clean(composed.partition("\n")[0]))
            asked = self.quote(land_wishes.task(self._layout, self._id) or composed)
        sections = {"asked": asked, "done": self._last_answer(), "checked": self._checks()}
        parts = (f"### What was {name}\n\n{text}" for name, text in sections.items() if text)
        return title[:250], "\n\n".join(filter(None, (own.strip()[:30_000], *parts)))

    def answer(self, round: Round) -> str:
        said = (
            f"The agent's changes are in {round.commit}."
            if round.commit
            else "The agent changed nothing."
        )
        return "\n\n".join(filter(None, (answer_mark(round), said, self._last_answer())))

    def _last_answer(self) -> str:
        turns = (line.record for line in history.backwards(self._layout, self._id))
        if not (last := next((turn for turn in turns if turn.role == "assistant"), None)):
            return ""
        whole = history.whole(self._layout, self._id, last)
        calls = (event.text_offset for event in whole.events if event.type == "tool_use")
        return self.quote(words) if (words := whole.text[max(calls, default=0) :].strip()) else ""

    def _checks(self) -> str:
        found = []
        for turn in unlanded.since_landing(self._layout, self._id):
            if turn.role == "assistant":
                break
            found += [turn.headline] * bool(turn.check)
        return (
            self.quote("\n".join(reversed(found)))
            if found
            else "No check was run after its last answer."
        )


def status(pull: Pull) -> str:
    if pull.state in ("merged", "closed"):
        return f"{pull.url} was {pull.state}."
    state = pull_facts.standing(pull.ci, pull.review, pull.is_draft)
    opened = f"longwatch has opened {pull.url} ({state})." * (pull.state == "open")
    return f"{opened} {halt(pull) if pull.why else ''}".strip() or "longwatch is working on this."


def halt(pull: Pull) -> str:
    if not pull.is_followed:
        return f"longwatch has stopped, since {posting.defused(pull.why)}."
    return f"longwatch needs a person, since {pull.why}. Whoever runs it can see more."


def left_open(pull: Pull) -> str:
    return f"{LEFT_OPEN_MARK}\nIts base has all of this as of {pull.merge_commit}, so it is closed."


def halt_mark(pull: Pull) -> str:
    return f"{posting.MARK}halt {key_of(pull.id, pull.why, pull.head)} -->"


def answer_mark(round: Round) -> str:
    return f"{posting.MARK}answer {round.id} -->"


def _secrets_of(config: Config) -> set[str]:
    providers = config.providers.values()
    variables = (os.environ, *(provider.env for provider in providers))
    found = {
        value for each in variables for name, value in each.items() if SECRET_NAME.search(name)
    }
    lists = [each.pass_env for each in providers] + [p.pass_env for p in config.projects.values()]
    passed = {*config.pass_env}.union(*lists)
    found.update(os.environ[name] for name in passed & os.environ.keys())
    for source in (source for provider in providers for source in provider.env_files.values()):
        with contextlib.suppress(ConfigError):
            found.add(read_secret(source))
    return found
