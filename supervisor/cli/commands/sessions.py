"""Commands about sessions as a whole."""

import os
import sys
from typing import get_args

import click

from ...client import letters
from ...client.autostart import ensure_daemon
from ...client.transport import Json, host_path, session_path
from ...config.host_names import split
from ...errors import LongwatchError, UnsupportedError
from ...wording.stage_facts import Stage
from ...wording.text import plural
from ..connection import Client
from ..group import (
    client_command,
    complete_provider,
    cwd_option,
    family_option,
    json_option,
    project_filter_option,
    provider_option,
    session_argument,
)
from ..inputs import has_unread_stdin, typed_text, working_directory
from ..output import summary_text
from ..output.summary_text import PAGE, SCREENFUL
from ..output.terminal import note, print_json, print_table, say
from ..session_names import Caution
from .hosts import all_hosts_option, mention_silence, require_control

# The table shows these words too. Each is a kind of one of the API's states.
KINDS_OF_STATE = {"checking": "running", "paused": "queued", "background": "idle", "held": "idle"}


@client_command()
@click.option(
    "--state",
    type=click.Choice(["idle", "queued", "running", "waiting", *KINDS_OF_STATE]),
    metavar="STATE",
    help="idle, queued, running or waiting, or the narrower checking, paused, background or held.",
)
@click.option("--stage", type=click.Choice(get_args(Stage)), help="The stage of the work.")
@project_filter_option
@click.option(
    "--provider", metavar="NAME", help="Only this provider.", shell_complete=complete_provider
)
@click.option("--source", metavar="NAME", help="Such as cli, slack or web.")
@click.option(
    "--failed",
    is_flag=True,
    help="Only those whose last turn failed or was cut off, or that are faulty.",
)
@click.option("--archived", is_flag=True, help="Only those that are archived, and else left out.")
@family_option
@click.option("-n", "--limit", type=click.IntRange(1), help="Default: 50, or all with --json.")
@click.option("--after", metavar="NEXT", help="Go on from where an earlier list ended.")
@all_hosts_option
@json_option
def ls(
    client: Client,
    /,
    limit: int | None,
    after: str | None,
    family: str | None,
    all_hosts: bool,
    as_json: bool,
    **filters: str | bool | None,
) -> None:
    """List the sessions, most recent first."""
    room = limit or (sys.maxsize if as_json else SCREENFUL)
    host, silent, word = "", Json(), str(filters["state"])
    filters["state"] = KINDS_OF_STATE.get(word, filters["state"])

    def fitting(found: list[Json]) -> list[Json]:
        is_narrow = word in KINDS_OF_STATE
        return [each for each in found if not is_narrow or summary_text.state_text(each) == word]

    if family is not None:
        whole = (client if client.is_running() else client.stored).resolve(family)
        (host, filters["family"]), all_hosts = split(whole), False
    if all_hosts:
        require_control(client)
    if not (is_running := client.is_running()):
        client.load_config()  # a misspelt state_dir must not look like no sessions

    def page_of(size: int) -> Json:
        if not is_running:
            return client.stored.page(filters, size, after)
        query = {"order": "recent", "limit": size, "all_hosts": all_hosts or None}
        return client.get(host_path(host, "sessions"), after=after, **query, **filters)

    sessions: list[Json] = []
    while (wanted := room - len(sessions)) > 0:
        most = min(wanted, PAGE) if is_running else wanted
        page = page_of(max(most, PAGE) if word in KINDS_OF_STATE else most)
        if (
            len(found := fitting(page["sessions"])) > wanted
        ):  # The next list must begin after these.
            page = page_of(page["sessions"].index(found[wanted - 1]) + 1)
        silent |= page.get("silent", {})
        sessions += fitting(page["sessions"])
        if not (after := page["next"]):
            break
    if not is_running:
        note("no daemon is running; this is what is stored")
        if any(session.get("unfinished") for session in sessions):
            note(summary_text.UNFINISHED)
    if as_json:
        print_json(sessions)
    elif sessions:
        summary_text.print_sessions(sessions)
    elif any(filters.values()):
        note("no such sessions")
    elif _has_archived(client):
        note("every session is archived; `longwatch ls --archived` lists them")
    else:
        note("no sessions yet; try `longwatch ask`")
    mention_silence({"silent": silent})
    if silent and not (as_json or any(filters.values())):
        _print_last_seen(client, room)
    if all_hosts and (count := len(client.get(letters.OUTBOX)["letters"])):
        note(f"`longwatch outbox` lists {plural(count, 'message')} that wait for a host, or failed")
    if after:
        note(f"there are more: add --after {after}")


def _print_last_seen(client: Client, room: int) -> None:
    """A pipe gets only what is known to be so now."""
    for host in client.get("/v1/last-seen")["hosts"] if sys.stdout.isatty() else ():
        say("", f"As last seen on {host['name']}:")
        summary_text.print_sessions(host["sessions"][:room])


def _has_archived(client: Client) -> bool:
    if client.is_running():
        return bool(client.get("/v1/sessions", archived=True, limit=1)["sessions"])
    return bool(client.stored.page({"archived": True}, 1, None)["sessions"])


@client_command()
@session_argument
@click.argument("name", required=False)
@provider_option
@json_option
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


@client_command()
@session_argument
def reset(client: Client, session: str) -> None:
    """Make a session's agents forget the conversation. The stored turns stay."""
    session = client.resolve_to_change(session)
    client.post(session_path(session, "reset"))
    note(f"session {session} starts afresh")


@client_command()
@session_argument
def handoff(client: Client, session: str) -> None:
    """Open the CLI's own screen on a session's conversation.

    Messages for the session wait until that screen is closed.
    """
    session = client.resolve_to_change(session)
    host, own = split(session)
    if host:
        raise UnsupportedError(
            f"a CLI's own screen opens only on its host; run `longwatch handoff {own}` on {host}"
        )
    snapshot = client.get(session_path(session))
    if not snapshot["capabilities"]["hands_off"]:
        raise UnsupportedError(
            f"not supported: {snapshot['provider'].partition('/')[2]} cannot hand off a "
            f"conversation to a screen of its own; use `longwatch chat {session}`"
        )
    from ..entering import own_variables

    variables = own_variables(client, session)
    # This process becomes the CLI, so the daemon can tell from our pid when that has ended.
    plan = client.post(session_path(session, "handoff"), pid=os.getpid())
    try:
        os.chdir(plan["cwd"])
        os.execve(plan["argv"][0], plan["argv"], os.environ | plan["env"] | variables)
    except OSError as error:
        raise LongwatchError(f"cannot run {plan['argv'][0]}: {error.strerror}") from None


@client_command()
@click.argument("conversation")
@click.option("-s", "--session", metavar="ID", help="The new session's id.")
@provider_option
@cwd_option
@json_option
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


@client_command()
@session_argument
@click.argument("words", nargs=-1)
def title(client: Client, session: str, words: tuple[str, ...]) -> None:
    """Set a session's title. With no WORDS, it is the first prompt again."""
    session = client.resolve_to_change(session)
    if not words and has_unread_stdin():
        note("warning: stdin was not read; a title is given as arguments")
    changed = client.patch(session_path(session), title=typed_text(" ".join(words)))
    say(changed["title"])
