"""`longwatch show`: one session's conversation."""

import sys
from collections.abc import Iterator
from itertools import chain, islice

import click

from ...client.transport import Json, session_path
from ...wording import pull_facts, review_facts
from ...wording.text import one_line, show_controls
from ...wording.turn_facts import made_by, replay
from ..connection import Client
from ..conversation import decisions
from ..group import client_command, json_option, session_argument
from ..output import summary_text
from ..output.printer import Printer, draw_message
from ..output.summary_text import PAGE, SCREENFUL
from ..output.terminal import ending, note, print_json, styled, trace_line, usage_text


@client_command()
@session_argument
@click.option(
    "-n", "--last", type=click.IntRange(0), help="Turns. Default: 50, or all with --json."
)
@click.option("--skip", type=click.IntRange(0), default=0, help="Leave out so many of the newest.")
@click.option("--role", type=click.Choice(["user", "assistant", "system"]), help="Only its turns.")
@json_option
def show(
    client: Client, session: str, last: int | None, skip: int, role: str | None, as_json: bool
) -> None:
    """Print a session's conversation, and what it is doing now."""
    last = SCREENFUL if last is None and not as_json else last
    if client.is_running():
        snapshot = client.get(session_path(client.resolve(session)))
        # Up to the snapshot, or a turn that ends just now would be shown twice.
        end = snapshot["cursor"].partition("-")[0]
        path = session_path(snapshot["id"], "turns")
        query = {"order": "newest", "limit": min(skip + 1 + (last or PAGE), PAGE)}
        page = client.get(path, after=end, count=last != 0, **query)
        earlier = client.pages(path, "turns", page["next"], **query) if page["next"] else ()
        newest = _numbered(chain(page["turns"], earlier), page.get("answers_before"))
    else:
        snapshot = client.stored.summary(session)
        snapshot |= client.stored.settings_of(client.config_name, snapshot)
        stored = client.stored.turns(snapshot["id"], newest_first=True)
        newest = _numbered(stored, client.stored.count_answers(snapshot["id"]))
    newest = islice((turn for turn in newest if role in (None, turn["role"])), skip, None)
    turns = list(islice(newest, last))[::-1]
    if next(newest, None):
        note(f"there are earlier turns: add --skip {skip + len(turns)}")
    if as_json:
        print_json(snapshot | {"turns": turns})
        return
    facts = (
        summary_text.state_text(snapshot),
        f"last turn {snapshot['last_status']}" if summary_text.has_failed(snapshot) else "",
        snapshot["provider"],
        "confined" if snapshot["confined"] else "not confined",
        snapshot["project"],
        snapshot["cwd"],
        (parent := snapshot["parent"]) and f"started by {parent}",
        (author := snapshot["reviewer_of"]) and f"reviews {author}",
        (original := snapshot["forked_from"]) and f"forked from {original}",
        usage_text(snapshot),
    )
    _print_dim(" · ".join(filter(None, (f"session {snapshot['id']}", *facts))))
    if worktree := summary_text.worktree_text(snapshot):
        _print_dim(worktree)
    if pull := snapshot["pull_request"]:
        _print_dim(pull_facts.line(pull | {"detail": ""}))
    if review := snapshot["review"]:
        _print_dim(review_facts.headline(review))
    if "settings" in snapshot:
        described = summary_text.described_settings(snapshot["settings"]).items()
        _print_dim(
            " · ".join(f"{name}: {value}" for name, value in described if value not in ("", "off"))
        )
    if work := summary_text.background(snapshot):
        _print_dim(f"background work: {work}")
    if problem := summary_text.problem(snapshot):
        _print_dim(problem)
    for turn in turns:
        _print_turn(turn)
    if snapshot.get("partial_text") or snapshot.get("events"):
        _print_turn(
            {"role": "assistant", "text": snapshot["partial_text"], "events": snapshot["events"]}
        )
    if check := summary_text.check_text(snapshot):
        _print_dim(check)
    if snapshot.get("unfinished"):
        _print_dim(f"no daemon is running; {summary_text.UNFINISHED}")
    for approval in snapshot.get("approvals", ()):
        print(decisions.how_to_decide(snapshot["id"], approval, sys.stdout))
    for message in snapshot.get("queue", ()):
        status = "held" if message.get("held") else "queued"
        _print_dim(f"{status} {message['id']}: {one_line(message['text'])}")


def _numbered(newest_first: Iterator[Json], answers: int | None) -> Iterator[Json]:
    for turn in newest_first:
        if turn["role"] == "assistant" and answers:
            turn["number"], answers = answers, answers - 1
        yield turn


def _print_turn(turn: Json) -> None:
    printer = Printer()
    if turn["role"] != "assistant":
        if drawn := draw_message(turn):
            print(f"\n{drawn}")
        return
    for event in replay(turn):
        if event["type"] == "text_delta":
            printer.text(event["text"])
        elif line := trace_line(event):
            printer.end_line()
            _print_dim(line)
    printer.end_line()
    if problem := ending(turn):
        _print_dim(f"[{problem}]")
    number = f"turn {turn['number']}" if "number" in turn else ""
    if label := " · ".join(filter(None, (number, made_by(turn)))):
        _print_dim(f"[{label}]")


def _print_dim(line: str) -> None:
    print(styled(show_controls(line), "2", sys.stdout))
