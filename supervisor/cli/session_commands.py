"""Commands about sessions as a whole."""

import os
import sys
from itertools import islice

import click

from ..client.autostart import ensure_daemon
from ..errors import LongwatchError, UnsupportedError
from ..text import one_line, show_controls
from ..turn_facts import made_by, replay
from . import deciding, listing, settings
from .client import Client, Json, session_path
from .group import cwd_option, json_option, provider_option, session_argument
from .inputs import has_unread_stdin, typed_text, working_directory
from .naming import Caution
from .printer import Printer, draw_message
from .terminal import ending, note, print_json, print_table, styled, trace_line, usage_text

PAGE = 1000
SCREENFUL = 50


@click.command()
@click.option("--state", type=click.Choice(["idle", "queued", "running", "waiting"]))
@click.option("-p", "--project", metavar="NAME")
@click.option("--provider", metavar="NAME")
@click.option("--source", metavar="NAME", help="Such as cli, slack or web.")
@click.option(
    "--failed",
    is_flag=True,
    help="Only those whose last turn failed or was cut off, or that are faulty.",
)
@click.option("-n", "--limit", type=click.IntRange(1), help="Default: 50, or all with --json.")
@click.option("--after", metavar="NEXT", help="Go on from where an earlier list ended.")
@json_option
@click.pass_obj
def ls(
    client: Client,
    /,
    limit: int | None,
    after: str | None,
    as_json: bool,
    **filters: str | bool | None,
) -> None:
    """List the sessions, most recent first."""
    room = limit or (sys.maxsize if as_json else SCREENFUL)
    if client.is_running():
        sessions: list[Json] = []
        while len(sessions) < room:
            size = min(room - len(sessions), PAGE)
            page = client.get("/v1/sessions", order="recent", limit=size, after=after, **filters)
            sessions += page["sessions"]
            if not (after := page["next"]):
                break
        if filters["failed"] and any("last_status" not in session for session in sessions):
            raise LongwatchError(
                "the running daemon is too old for --failed; run `longwatch restart`"
            )
    else:
        from ..config import load_config
        from . import offline

        load_config(client.config_name)  # a misspelt state_dir must not look like no sessions
        page = offline.sessions(client.config_file.state_dir, filters, room, after)
        sessions, after = page["sessions"], page["next"]
        note("no daemon is running; this is what is stored")
        if any(session.get("unfinished") for session in sessions):
            note(listing.UNFINISHED)
    if as_json:
        print_json(sessions)
    elif sessions:
        listing.print_sessions(sessions)
    else:
        note(
            "no such sessions" if any(filters.values()) else "no sessions yet; try `longwatch ask`"
        )
    if after:
        note(f"there are more: add --after {after}")


@click.command()
@session_argument
@click.option(
    "-n", "--last", type=click.IntRange(0), help="Turns. Default: 50, or all with --json."
)
@click.option("--skip", type=click.IntRange(0), default=0, help="Leave out so many of the newest.")
@click.option("--role", type=click.Choice(["user", "assistant", "system"]))
@json_option
@click.pass_obj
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
        newest = client.pages(
            path, "turns", end, order="newest", limit=min(skip + 1 + (last or PAGE), PAGE)
        )
    else:
        from . import offline

        snapshot = offline.session(
            client.config_file.state_dir, session, client.caution(Caution.LOOKING)
        )
        snapshot |= offline.settings_of(client.config_name, snapshot)
        newest = offline.turns(client.config_file.state_dir, snapshot["id"], newest_first=True)
    newest = islice((turn for turn in newest if role in (None, turn["role"])), skip, None)
    turns = list(islice(newest, last))[::-1]
    if next(newest, None):
        note(f"there are earlier turns: add --skip {skip + len(turns)}")
    if as_json:
        print_json(snapshot | {"turns": turns})
        return
    facts = (
        listing.state_text(snapshot),
        f"last turn {snapshot['last_status']}" if listing.has_failed(snapshot) else "",
        snapshot["provider"],
        snapshot["project"],
        snapshot["cwd"],
        (parent := snapshot.get("parent")) and f"started by {parent}",
        usage_text(snapshot),
    )
    _print_dim(" · ".join(filter(None, (f"session {snapshot['id']}", *facts))))
    if "settings" in snapshot:
        described = settings.described(snapshot["settings"]).items()
        _print_dim(" · ".join(f"{name}: {value}" for name, value in described if value))
    if work := listing.background(snapshot):
        _print_dim(f"background work: {work}")
    if problem := listing.problem(snapshot):
        _print_dim(problem)
    for turn in turns:
        _print_turn(turn)
    if snapshot.get("partial_text") or snapshot.get("events"):
        _print_turn(
            {"role": "assistant", "text": snapshot["partial_text"], "events": snapshot["events"]}
        )
    if check := listing.check_text(snapshot):
        _print_dim(check)
    if snapshot.get("unfinished"):
        _print_dim(f"no daemon is running; {listing.UNFINISHED}")
    for approval in snapshot.get("approvals", ()):
        print(deciding.how_to_decide(snapshot["id"], approval, sys.stdout))
    for message in snapshot.get("queue", ()):
        _print_dim(f"queued {message['id']}: {one_line(message['text'])}")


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
    if maker := made_by(turn):
        _print_dim(f"[{maker}]")


def _print_dim(line: str) -> None:
    print(styled(show_controls(line), "2", sys.stdout))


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
    name = name or provider
    session = client.resolve(session, Caution.CHANGING if name else Caution.LOOKING)
    if name:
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
    session = client.resolve(session, Caution.CHANGING)
    client.post(session_path(session, "reset"))
    note(f"session {session} starts afresh")


@click.command()
@session_argument
@click.pass_obj
def handoff(client: Client, session: str) -> None:
    """Open the CLI's own screen on a session's conversation.

    Messages for the session wait until that screen is closed.
    """
    ensure_daemon(client)
    session = client.resolve(session, Caution.CHANGING)
    snapshot = client.get(session_path(session))
    if not snapshot.get("capabilities", {}).get("hands_off", True):
        raise UnsupportedError(
            f"not supported: {snapshot['provider'].partition('/')[2]} cannot hand off a "
            f"conversation to a screen of its own; use `longwatch chat {session}`"
        )
    variables = _own_variables(client, session)
    # This process becomes the CLI, so the daemon can tell from our pid when that has ended.
    plan = client.post(session_path(session, "handoff"), pid=os.getpid())
    try:
        os.chdir(plan["cwd"])
        os.execve(plan["argv"][0], plan["argv"], os.environ | plan["env"] | variables)
    except OSError as error:
        raise LongwatchError(f"cannot run {plan['argv'][0]}: {error.strerror}") from None


def _own_variables(client: Client, session: str) -> dict[str, str]:
    """The API never gives their values, so they are read from the session's files."""
    from longwatch.store import Layout, catalog
    from longwatch.store.errors import StoreError

    try:
        return catalog.read_meta(Layout(client.config_file.state_dir), session).env
    except StoreError as error:
        raise LongwatchError(str(error)) from None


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
    directory = working_directory(cwd)
    created = client.patient(is_quiet=True).post(
        "/v1/sessions", id=session, provider=provider, cwd=directory, cli_session_id=conversation
    )
    print_json(created) if as_json else print(created["id"])


@click.command()
@session_argument
@click.argument("words", nargs=-1)
@click.pass_obj
def title(client: Client, session: str, words: tuple[str, ...]) -> None:
    """Set a session's title. With no WORDS, it is the first prompt again."""
    ensure_daemon(client)
    session = client.resolve(session, Caution.CHANGING)
    if not words and has_unread_stdin():
        note("warning: stdin was not read; a title is given as arguments")
    changed = client.patch(session_path(session), title=typed_text(" ".join(words)))
    print(show_controls(changed["title"]))


COMMANDS = (ls, show, title, agent, reset, handoff, adopt)
