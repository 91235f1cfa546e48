"""Commands that show the fleet's hosts, and what is on its way to them."""

import click

from ...client import letters
from ...client.autostart import ensure_daemon
from ...client.transport import Json
from ...errors import BadRequestError, MissingError
from ..connection import Client
from ..group import client_command, json_option
from ..output.terminal import age, note, print_json, print_table, prose

ID_CHARS = 8


@client_command()
@json_option
def hosts(client: Client, as_json: bool) -> None:
    """List the fleet's hosts, with their agents, projects and free slots."""
    ensure_daemon(client)
    found = client.get("/v1/hosts")["hosts"]
    if as_json:
        return print_json(found)
    heading = ("HOST", "STATE", "ROLE", "VERSION", "FREE", "AGENTS", "PROJECTS")
    print_table(heading, [*map(_host_row, found)])
    for host in found:
        if host["error"]:
            is_named = f"host {host['name']} " in host["error"]
            note(host["error"] if is_named else f"{host['name']}: {host['error']}")
        if host["rival"] is not None:
            note(
                f"{host['name']}: a second machine, {host['rival']}, has the same membership and "
                "is refused; run `longwatch fleet leave` there, and invite it under its own name"
            )
        mention_uninvited(host)


def mention_uninvited(host: Json) -> None:
    invited, name = host["invited_for"], host["name"]
    if others := [each for each in host["projects"] if invited is not None and each not in invited]:
        note(
            f"{name} takes no tasks of {', '.join(others)}, which its invitation does not name; on "
            f"the server, `longwatch fleet projects DIR {name} --add {others[0]}` changes that"
        )


def _host_row(host: Json) -> tuple[str, ...]:
    return (
        host["name"] + " (this)" * host["is_this"],
        "up" if host["is_up"] else "down" if host["version"] else "invited",
        host["version"] and ("control" if host["is_control"] else "worker"),
        host["version"],
        f"{host['free_slots']} of {host['slots']}" if host["is_up"] else "",
        ", ".join(name + " (paused)" * (name in host["paused"]) for name in host["agents"]),
        ", ".join(host["projects"]),
    )


@client_command()
@click.option("--all", "everything", is_flag=True, help="Also list those that have arrived.")
@click.option(
    "--cancel",
    metavar="ID",
    multiple=True,
    help="Cancel one that is kept, or take one that failed off the list. May be repeated.",
)
@click.option("--text", metavar="ID", help="Print the whole text of one that has not arrived.")
@json_option
def outbox(
    client: Client, everything: bool, cancel: tuple[str, ...], text: str | None, as_json: bool
) -> None:
    """List the messages that wait for a host, or did not reach one."""
    ensure_daemon(client)
    found = client.get(letters.OUTBOX, all=everything or None)["letters"]
    if text is not None:
        letter = client.get(f"{letters.OUTBOX}/{_whole_id(text, found)}", whole=True)
        return print_json(letter) if as_json else print(prose(letter["text"]))
    if cancel:
        chosen = [_whole_id(typed, found) for typed in cancel]
        found = [client.call("DELETE", f"{letters.OUTBOX}/{each}") for each in chosen]
        for letter in found:
            note(f"{letter['session']}: {letters.outcome_text(letter)}")
    if as_json:
        print_json(found)
    elif found and not cancel:
        heading = ("ID", "STATE", "SESSION", "SENT", "TEXT")
        print_table(heading, [*map(_letter_row, found)])
        for detail in dict.fromkeys(letter["detail"] for letter in found if letter["detail"]):
            ids = [letter["id"][:ID_CHARS] for letter in found if letter["detail"] == detail]
            note(f"{ids[0]}{f' and {len(ids) - 1} more' * (len(ids) > 1)}: {detail}")
    elif not found:
        note("nothing is on its way")


def _letter_row(letter: Json) -> tuple[str, ...]:
    is_stranded = letter["is_silent"] and letter["status"] in ("taken", "accepted")
    state = "host silent" if is_stranded else letter["status"]
    return letter["id"][:ID_CHARS], state, letter["session"], age(letter["at"]), letter["text"]


def _whole_id(typed: str, listed: list[Json]) -> str:
    matches = [letter["id"] for letter in listed if typed and letter["id"].startswith(typed)]
    if len(matches) > 1:
        raise BadRequestError(f"{typed!r} could mean several; type more of the id")
    if not matches and len(typed) != 32:
        raise MissingError(
            f"nothing in `longwatch outbox` has the id {typed!r}; it may have arrived"
        )
    return str(matches[0] if matches else typed)


def mention_silence(answer: Json) -> None:
    """For the answer to a question that was put to all hosts."""
    for host, why in answer.get("silent", {}).items():
        note(f"warning: nothing new is known of {host}: {why}")


def require_control(client: Client) -> None:
    """The API takes all hosts to mean this one if it knows no others, which would mislead here."""
    ensure_daemon(client)
    client.get(letters.OUTBOX, limit=1)


all_hosts_option = click.option("--all-hosts", is_flag=True, help="Ask every host of the fleet.")
