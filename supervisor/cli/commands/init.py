"""`longwatch init`: makes a repository a project of the config."""

import click

from ..connection import Client
from ..group import as_text, client_command, complete_directory


@client_command()
@click.option(
    "--cwd",
    metavar="DIR",
    shell_complete=complete_directory,
    help="The project's folder. Default: the top of this repository.",
)
@click.option("--name", callback=as_text, help="The project's name. Default: that of its folder.")
@click.option("--base", metavar="REF", callback=as_text, help="Default: the present branch.")
@click.option("--setup", metavar="COMMAND", callback=as_text, help="Use this setup. '' is none.")
@click.option("--check", metavar="COMMAND", callback=as_text, help="Use this check. '' is none.")
@click.option("--copy", metavar="PATTERN", multiple=True, help="Copy these files. '' is none.")
@click.option("-y", "--yes", is_flag=True, help="Ask nothing. If a command fails, add nothing.")
@click.option("--no-trial", is_flag=True, help="Add the commands without running them.")
@click.option("--dry-run", is_flag=True, help="Only print the table that would be tried.")
def init(
    client: Client,
    cwd: str | None,
    name: str | None,
    base: str | None,
    setup: str | None,
    check: str | None,
    copy: tuple[str, ...],
    yes: bool,
    no_trial: bool,
    dry_run: bool,
) -> None:
    """Make this repository a project, with a setup and a check that were tried.

    It proposes them from the files that it finds, runs them in a throwaway worktree, and adds the
    table to the config. A project that is there already keeps each key that no flag replaces.
    """
    from ..new_project import NewProject  # It is slow to load, and `--help` loads this module.

    patterns = [*filter(None, copy)] if copy else None
    flags = {"base": base, "setup": setup, "check": check, "copy": patterns}
    project = NewProject(client, cwd, name, {k: v for k, v in flags.items() if v is not None})
    print(project.table(), end="", flush=True)
    if not dry_run:
        project.add(is_asked=not yes, is_tried=not no_trial)
