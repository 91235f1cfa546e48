"""Commands about what agents offer, and what a session has chosen of it."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import click

from ...client.autostart import ensure_daemon
from ...client.transport import Json, session_path
from ...config.host_names import split
from ...config.session_settings import SETTINGS
from ...errors import MissingError
from ...wording import pause_facts
from ...wording.text import one_line, show_controls
from ..connection import Client
from ..group import client_command, complete_directory, json_option, session_argument, warn_if_empty
from ..inputs import directory_on
from ..options import setting_options
from ..output import summary_text
from ..output.terminal import note, print_json, say, styled
from ..session_names import Caution

# A list can also be named by the flag that gives one entry.
UNSETTABLE = {name.replace("_", "-"): name for name in (*SETTINGS, "env")}
UNSETTABLE |= {each.entry: name for name, each in SETTINGS.items() if each.entry}
CHOICES_IN_OVERVIEW = 12
LABEL_COLUMNS = 13
WIDEST_ID = 28  # A longer one pushes its own description along, and no other.
ABILITIES = {
    "steers": "steer",
    "resumes": "resume",
    "compacts": "compact",
    "takes_images": "see images",
    "hands_off": "hand off",
    "reports_cost": "report cost",
}


@client_command("set")
@session_argument
@setting_options.options
@click.option(
    "--cwd",
    metavar="DIR",
    shell_complete=complete_directory,
    callback=warn_if_empty,
    help="Its directory, after that was moved.",
)
@click.option(
    "--unset",
    multiple=True,
    type=click.Choice(UNSETTABLE),
    help="Go back to the config's value. env removes every variable. May be repeated.",
)
@click.option("--unset-env", metavar="NAME", multiple=True, help="Remove one variable.")
@json_option
def set_(
    client: Client,
    session: str,
    wanted: Json,
    cwd: str | None,
    unset: tuple[str, ...],
    unset_env: tuple[str, ...],
    as_json: bool,
) -> None:
    """Change a session's settings, or with no flags print them.

    A change keeps the conversation. Approvals and their rules hold at once, and the rest from the
    next turn. A list is added to.
    """
    wanted = _with_removals(wanted, unset, unset_env)
    setting_options.ensure_daemon_for(client, wanted)
    session = client.resolve(session, Caution.CHANGING if wanted or cwd else Caution.LOOKING)
    snapshot = client.get(session_path(session))
    for name in unset_env:
        if name not in snapshot["settings"]["env"]:
            note(f"warning: session {session} has no variable {name} of its own")
    if wanted or cwd:
        directory = cwd and directory_on(split(session)[0], cwd)
        snapshot = setting_options.change(client, snapshot, wanted, directory)
    if as_json:
        print_json({key: snapshot[key] for key in ("id", "agent", "provider", "cwd", "settings")})
        return
    facts = {"agent": snapshot["agent"], "cwd": snapshot["cwd"]}
    for name, value in (facts | summary_text.described_settings(snapshot["settings"])).items():
        setting = SETTINGS.get(name.replace(" ", "_"))
        unset_text = "(the agent's default)" if setting and setting.offered_as else "(none)"
        if name == "confine":
            is_on = snapshot["confined"] or snapshot["settings"]["approvals"] == "allow"
            unset_text = f"({'on' if is_on else 'off'}, by default)"
        say(f"{name + ':':17}{value or unset_text}")


def _with_removals(wanted: Json, unset: Sequence[str], unset_env: Sequence[str]) -> Json:
    variables = dict.fromkeys(
        setting_options.variable_name(name, "--unset-env") for name in unset_env
    )
    removed = dict.fromkeys(UNSETTABLE[name] for name in unset)
    if both := [*(wanted.keys() & removed), *(wanted.get("env", {}).keys() & variables)]:
        raise click.UsageError(f"{both[0]} is both set and unset; give only one of the two")
    return wanted | ({"env": wanted.get("env", {}) | variables} if variables else {}) | removed


@client_command()
@click.argument("name", required=False)
@click.option("--refresh", is_flag=True, help="Ask the agents again, though the answer is recent.")
@json_option
def providers(client: Client, name: str | None, refresh: bool, as_json: bool) -> None:
    """List each agent's version, models, modes and capabilities.

    With NAME it describes that one in full, with its commands.
    """
    ensure_daemon(client)
    if name is not None:
        _check_known(client, name)
    listed = client.patient().get("/v1/providers", refresh=refresh or None)["providers"]
    listed = [provider for provider in listed if name in (None, provider["name"])]
    if as_json:
        print_json(listed)
        return
    print("\n\n".join("\n".join(_lines(item, in_full=bool(name))) for item in listed))


def _check_known(client: Client, name: str) -> None:
    if name in (known := client.get("/v1/status")["providers"]):
        return
    from ...config.keys import Config, Provider
    from ...config.loader import explain_unknown

    running = Config(providers=dict.fromkeys(known, Provider()), path=client.config_file.path)
    raise MissingError(explain_unknown(running, "provider", name))


def _window_text(window: Json) -> str:
    reset = window["resets_at"] and pause_facts.when(
        datetime.fromtimestamp(window["resets_at"], UTC)
    )
    return f"{window['used_percent']:.0f}% of {window['name']}" + (
        f", until {reset}" if reset else ""
    )


def _lines(provider: Json, *, in_full: bool) -> Iterator[str]:
    remarks = (
        f"type {provider['type']}" * (provider["type"] != provider["name"]),
        "the default" * provider["is_default"],
        "not installed" * (not provider["installed"]),
    )
    title = " ".join(filter(None, (provider["name"], provider["version"])))
    yield styled(one_line(" · ".join(filter(None, (title, *remarks))), 200), "1", sys.stdout)
    yield from _wrapped("problem", provider["error"] or "")
    if not provider["installed"]:
        return
    yield from _wrapped("paused", provider["paused"]["reason"] if provider["paused"] else "")
    yield from _wrapped("used", "; ".join(map(_window_text, provider["windows"])))
    for label in ("models", "modes", "sandboxes", "commands"):
        choices, mark = provider[label], "/" * (label == "commands")
        is_open = label == "models" and provider["takes_any_model"]
        also = ["or any other that it knows" if choices else "any that it knows"] * is_open
        if in_full and choices:
            yield f"  {label}:"
            yield from _explained(choices, mark)
            yield from (f"    {line}" for line in also)
        elif label != "commands":
            names = [choice["id"] for choice in choices[:CHOICES_IN_OVERVIEW]]
            if more := len(choices) - len(names):
                names.append(f"and {more:,} more (`longwatch providers {provider['name']}`)")
            yield from _wrapped(label, ", ".join([*names, *also]))
    has = {words: provider["capabilities"][key] for key, words in ABILITIES.items()}
    has["plan"] = provider["plan_mode"]
    yield from _wrapped("can", ", ".join(words for words in has if has[words]))
    lacking = "not known" if provider["error"] else "cannot"
    yield from _wrapped(lacking, ", ".join(words for words in has if not has[words]))


def _explained(choices: list[Json], mark: str) -> Iterator[str]:
    ids = [show_controls(mark + choice["id"]) for choice in choices]
    width = min(max(map(len, ids)), WIDEST_ID)
    for text, choice in zip(ids, choices, strict=True):
        start = f"    {text:{width}}  "
        about = choice.get("description") or choice.get("name", "")
        about = "" if about == choice["id"] else about
        room = shutil.get_terminal_size().columns - len(start)
        yield (start + one_line(about, max(room, 1))).rstrip()


def _wrapped(label: str, text: str) -> list[str]:
    import textwrap

    return textwrap.wrap(
        show_controls(text),
        shutil.get_terminal_size().columns,
        initial_indent=f"  {label}:".ljust(LABEL_COLUMNS),
        subsequent_indent=" " * LABEL_COLUMNS,
        break_long_words=False,
        break_on_hyphens=False,
    )
