"""Commands about sessions as a whole."""

import os
import sys
from itertools import islice

import click

from ..errors import LongwatchError
from ..text import inert, one_line
from ..units import Size
from . import deciding
from .autostart import ensure_daemon
from .client import Client, Json, session_path
from .group import cwd_option, json_option, provider_option, session_argument
from .printer import Printer, unfold
from .terminal import age, ending, note, print_json, print_table, styled, trace_line, usage_text

PAGE = 1000


@click.command()
@click.option("-n", "--limit", type=click.IntRange(1), help="Only the N most recent.", metavar="N")
@json_option
@click.pass_obj
def ls(client: Client, limit: int | None, as_json: bool) -> None:
    """List the sessions, most recent first."""
    if client.is_running():
        pages = client.pages(
            "/v1/sessions", "sessions", order="recent", limit=min(limit or PAGE, PAGE)
        )
        sessions = list(islice(pages, limit))
    else:
        from ..config import load_config
        from . import offline

        load_config(client.config_name)  # a misspelt state_dir must not look like no sessions
        sessions = offline.sessions(client.config_file.state_dir, limit or sys.maxsize)
        note("no daemon is running; this is what is stored")
    if as_json:
        print_json(sessions)
    elif not sessions:
        note('no sessions yet; start one with `longwatch ask "…"`')
    else:
        print_table(
            ("ID", "STATE", "AGENT", "QUEUE", "CPU", "MEMORY", "USAGE", "ACTIVE", "TITLE"),
            [*map(_row, sessions)],
        )


def _row(session: Json) -> tuple[str, ...]:
    return (
        session["id"],
        _state(session),
        session["agent"],
        str(session["queued"] or ""),
        "" if session["cpu_percent"] is None else f"{session['cpu_percent']:.0f}%",
        str(Size(session["memory_bytes"])) if session["memory_bytes"] else "",
        usage_text(session["usage"]),
        age(session["last_active"]),
        session["error"] or session["blocked"] or session["title"],
    )


def _state(session: Json) -> str:
    if session["error"]:
        return "faulty"
    if session["handed_off"]:
        return "handed off"
    return str(session["state"]) + (f" #{session['place']}" if session["place"] else "")


@click.command()
@session_argument
@click.option("-n", "--last", type=click.IntRange(0), help="Only the last N turns.", metavar="N")
@json_option
@click.pass_obj
def show(client: Client, session: str, last: int | None, as_json: bool) -> None:
    """Print a session's conversation, and what it is doing now."""
    if client.is_running():
        snapshot = client.get(session_path(client.resolve(session)))
        # Up to the snapshot, or a turn that ends just now would be shown twice.
        end = snapshot["cursor"].partition("-")[0]
        path = session_path(snapshot["id"], "turns")
        newest = client.pages(path, "turns", end, order="newest", limit=min(last or PAGE, PAGE))
    else:
        from . import offline

        snapshot = offline.session(client.config_file.state_dir, session)
        newest = offline.newest_turns(client.config_file.state_dir, snapshot["id"])
    turns = list(islice(newest, last))[::-1]
    if as_json:
        print_json(snapshot | {"turns": turns})
        return
    facts = (_state(snapshot), snapshot["provider"], snapshot["cwd"], usage_text(snapshot["usage"]))
    _print_dim(" · ".join(filter(None, (f"session {snapshot['id']}", *facts))))
    for turn in turns:
        _print_turn(turn)
    if snapshot.get("partial_text") or snapshot.get("events"):
        _print_turn(
            {"role": "assistant", "text": snapshot["partial_text"], "events": snapshot["events"]}
        )
    for approval in snapshot.get("approvals", ()):
        print(deciding.how_to_decide(snapshot["id"], approval))
    for message in snapshot.get("queue", ()):
        _print_dim(f"queued {message['id']}: {one_line(message['text'])}")


def _print_turn(turn: Json) -> None:
    printer = Printer()
    if turn["role"] != "assistant":
        print()
        printer.message(turn)
        return
    for event in unfold(turn):
        if event["type"] == "text_delta":
            printer.text(event["text"])
        elif line := trace_line(event):
            printer.end_line()
            _print_dim(line)
    printer.end_line()
    if problem := ending(turn):
        _print_dim(f"[{problem}]")


def _print_dim(line: str) -> None:
    print(styled(inert(line), "2", sys.stdout))


@click.command()
@session_argument
@click.option(
    "--force", is_flag=True, help="Discard uncommitted and unmerged work in its worktree."
)
@click.pass_obj
def rm(client: Client, session: str, force: bool) -> None:
    """End a session's agent, and delete the session."""
    ensure_daemon(client)
    session = client.resolve(session)
    client.call("DELETE", session_path(session), force=int(force))
    note(f"removed session {session}")


@click.command()
@session_argument
@click.argument("name", required=False)
@provider_option
@json_option
@click.pass_obj
def agent(
    client: Client, session: str, name: str | None, provider: str | None, as_json: bool
) -> None:
    """List a session's agents, or switch to NAME.

    A new agent's provider is NAME, unless --provider says otherwise. With its first message it is
    given the transcript that it missed.
    """
    ensure_daemon(client)
    session = client.resolve(session)
    if name := name or provider:
        snapshot = client.post(session_path(session, "agent"), name=name, provider=provider)
    else:
        snapshot = client.get(session_path(session))
    agents = [item | {"active": item["name"] == snapshot["agent"]} for item in snapshot["agents"]]
    if as_json:
        print_json(agents)
        return
    rows = [("*" * a["active"], a["name"], a["provider"], a["cli_session_id"]) for a in agents]
    print_table(("", "NAME", "PROVIDER", "CONVERSATION"), rows)


@click.command()
@session_argument
@click.pass_obj
def reset(client: Client, session: str) -> None:
    """Make a session's agents forget the conversation. The stored turns stay."""
    ensure_daemon(client)
    note(
        f"session {client.post(session_path(client.resolve(session), 'reset'))['id']} starts afresh"
    )


@click.command()
@session_argument
@click.pass_obj
def handoff(client: Client, session: str) -> None:
    """Open the CLI's own screen on a session's conversation.

    Messages for the session wait until that screen is closed.
    """
    ensure_daemon(client)
    # This process becomes the CLI, so the daemon can tell from our pid when that has ended.
    plan = client.post(session_path(client.resolve(session), "handoff"), pid=os.getpid())
    try:
        os.chdir(plan["cwd"])
        os.execve(plan["argv"][0], plan["argv"], os.environ | plan["env"])
    except OSError as error:
        raise LongwatchError(f"cannot run {plan['argv'][0]}: {error.strerror}") from None


@click.command()
@click.argument("conversation")
@click.option("-s", "--session", metavar="ID", help="The new session's id.")
@provider_option
@cwd_option
@json_option
@click.pass_obj
def adopt(
    client: Client,
    conversation: str,
    session: str | None,
    provider: str | None,
    cwd: str | None,
    as_json: bool,
) -> None:
    """Make a session of a conversation that was begun in the CLI.

    CONVERSATION is the id that the CLI prints for resuming. Close the CLI first.
    """
    ensure_daemon(client)
    directory = os.path.abspath(os.path.expanduser(cwd or "."))
    created = client.post(
        "/v1/sessions", id=session, provider=provider, cwd=directory, cli_session_id=conversation
    )
    print_json(created) if as_json else print(created["id"])


COMMANDS = (ls, show, rm, agent, reset, handoff, adopt)
