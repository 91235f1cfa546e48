"""Points a check at its worktree's code, where Python would import that of the user's checkout.

After `pip install -e .` outside any venv, the interpreter on the PATH leads to the checkout from
every directory. PYTHONPATH comes before such an install. Everything here blocks.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

SECONDS_TO_ANSWER = 20
# Most build tools add a folder to `sys.path`. setuptools may install a finder with a table instead.
_LIST_IMPORT_FOLDERS = """
import os, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable___")]
packages = [path for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
folders = ["", *sys.path[1:], *map(os.path.dirname, packages)]
sys.stdout.buffer.write(os.fsencode("\\0".join(folders)))
"""


def redirection(
    variables: Mapping[str, str], cwd: str, checkout: str, worktree: Path
) -> dict[str, str]:
    """The variable to add to these, if any is needed."""
    top = Path(checkout).resolve()
    found = (Path(folder).resolve() for folder in _import_folders(variables, cwd))
    twins = (worktree / folder.relative_to(top) for folder in found if folder.is_relative_to(top))
    if not (own := [str(twin) for twin in twins if twin.is_dir()]):
        return {}
    entries = dict.fromkeys(filter(None, (variables.get("PYTHONPATH"), *own)))
    return {"PYTHONPATH": os.pathsep.join(entries)}


def _import_folders(variables: Mapping[str, str], cwd: str) -> list[str]:
    """pyenv chooses an interpreter by the directory, so it is asked where the check will run."""
    programs = (shutil.which(name, path=variables.get("PATH")) for name in ("python3", "python"))
    folders: list[str] = []
    for python in {os.path.realpath(program): program for program in programs if program}.values():
        try:
            answer = subprocess.run(
                [python, "-c", _LIST_IMPORT_FOLDERS],
                cwd=cwd,
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=SECONDS_TO_ANSWER,
            )
        except (OSError, subprocess.TimeoutExpired):
            continue  # The check cannot use this interpreter either.
        folders += filter(os.path.isabs, os.fsdecode(answer.stdout).split("\0")[1:])
    return folders
