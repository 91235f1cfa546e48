"""Takes an activated environment out of a shell's variables: a venv, conda, direnv and the like.

Such an environment belongs to one checkout. A check that ran in it would test that checkout's code,
and an agent would install into it.
"""

import base64
import contextlib
import hashlib
import json
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

# These point a tool at one checkout's code or packages.
_ACTIVATING = (
    *("VIRTUAL_ENV*", "_OLD_VIRTUAL_*", "PYTHONPATH", "PYTHONHOME", "__PYVENV_LAUNCHER__"),
    *("CONDA_PREFIX*", "CONDA_DEFAULT_ENV", "CONDA_SHLVL", "CONDA_PROMPT_MODIFIER"),
    *("POETRY_ACTIVE", "PIPENV_ACTIVE", "PIPENV_PIPFILE", "HATCH_ENV_ACTIVE", "PDM_PROJECT_ROOT"),
    *("UV_PROJECT", "UV_PROJECT_ENVIRONMENT", "UV_PYTHON", "PYENV_VERSION", "PYENV_VIRTUAL_ENV"),
    *("PYENV_DIR", "PIXI_PROJECT_*", "PIXI_ENVIRONMENT_*", "PIXI_IN_SHELL", "DIRENV_*"),
    *("NODE_PATH", "INIT_CWD", "npm_package_*", "npm_lifecycle_*", "npm_config_local_prefix"),
    *("BUNDLE_GEMFILE", "BUNDLE_BIN_PATH", "BUNDLER_*", "RUBYLIB", "RUBYOPT", "PERL5LIB"),
    *("CLASSPATH", "GOWORK", "CARGO_TARGET_DIR", "CARGO_MANIFEST_*", "PWD", "OLDPWD"),
)
_OF_A_PROJECT = re.compile(
    r"(?<!/global)/node_modules/\.bin/|/(\.direnv|\.devenv|\.pixi/envs|__pypackages__)/"
)
MAX_DIRENV_BYTES = 4 * 1024 * 1024


def is_activating(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _ACTIVATING)


def venv_named_in(command: str, checkout: str) -> str:
    """The virtual environment of this checkout that a shell command names, if it names one."""
    top = Path(checkout).resolve()
    for word in re.findall(r"""[^\s"';&|()=:]+""", command):
        path = Path(os.path.expanduser(re.sub(r"\A\$(HOME|\{HOME\})/", "~/", word)))
        for folder in (path, *path.parents) if path.is_absolute() else ():
            if os.path.exists(folder / "pyvenv.cfg") and folder.resolve().is_relative_to(top):
                return str(folder)
    return ""


class Activation:
    """Knows which folders are of an activated environment. It looks at the disk.

    `checkout` is the user's own, if the child works in a worktree of it.
    """

    def __init__(self, shell: Mapping[str, str], checkout: str = "") -> None:
        self._shell = shell
        self._before, self._after = _direnv_change(shell.get("DIRENV_DIFF", ""))
        names = [name for name in shell if name.startswith("CONDA_PREFIX")]
        roots = [checkout, shell.get("VIRTUAL_ENV", ""), *(shell[name] for name in names)]
        # A repository of dotfiles holds the whole home, and an image may call /usr its venv.
        wide = [Path(os.path.realpath(p)) for p in (shell.get("HOME", "/"), "/usr/local")]
        found = (Path(os.path.realpath(root)) for root in roots if os.path.isabs(root))
        self._roots = [root for root in found if not any(p.is_relative_to(root) for p in wide)]

    @property
    def is_on_path(self) -> bool:
        return bool(
            {*self._shell.get("PATH", "").split(":")} - {"", *self.without("PATH").split(":")}
        )

    def without(self, name: str) -> str:
        """A variable that holds a path or a list of them, less those of the activation."""
        value = self._shell.get(name, "")
        before, after = (side.get(name, "").split(":") for side in (self._before, self._after))
        if name in self._after:
            value = ":".join(before) if value == self._after[name] else value
        entries = [entry for entry in value.split(":") if entry in before or entry not in after]
        return ":".join(entry for entry in entries if entry and not self._holds(entry))

    def search_path(self, needed: Iterable[str]) -> str:
        """PATH. A needed program that only the activation had is added by itself, with a link."""
        # A relative entry would let a repository supply its own `git`.
        path = ":".join(filter(os.path.isabs, self.without("PATH").split(":"))) or os.defpath
        if path == (whole := self._shell.get("PATH", path)):
            return path
        lost = (shutil.which(n, path=whole) for n in needed if not shutil.which(n, path=path))
        links = (self._link(os.path.abspath(program)) for program in lost if program)
        return ":".join([path, *filter(None, links)])

    def _holds(self, entry: str) -> bool:
        if not os.path.isabs(entry):
            return False  # It may be a program's name, as in CC=clang.
        path = Path(os.path.realpath(entry))
        is_conda = path.parent.parent.name == "envs" and os.path.isdir(path.parent / "conda-meta")
        return (
            is_conda
            or os.path.exists(path.parent / "pyvenv.cfg")
            or bool(_OF_A_PROJECT.search(f"{os.path.normpath(entry)}/"))
            or (path.name != "condabin" and any(map(path.is_relative_to, self._roots)))
        )

    def _link(self, program: str) -> str:
        """A folder that holds only a link to the program, or nothing if none can be made."""
        cache = self._shell.get("XDG_CACHE_HOME", "")
        base = Path(cache) if os.path.isabs(cache) else Path.home() / ".cache"
        folder = base / "longwatch/programs" / hashlib.sha256(os.fsencode(program)).hexdigest()[:16]
        link = folder / os.path.basename(program)
        with contextlib.suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            link.symlink_to(program)
        return str(folder) if os.path.exists(link) else ""


def _direnv_change(encoded: str) -> tuple[dict[str, str], dict[str, str]]:
    """The variables that direnv changed, as they were before and after."""
    try:
        packed = base64.urlsafe_b64decode(encoded)
        change = json.loads(zlib.decompressobj().decompress(packed, MAX_DIRENV_BYTES))
        before, after = ({k: str(v) for k, v in change[side].items()} for side in "pn")
    except (ValueError, zlib.error, LookupError, TypeError, AttributeError):
        return {}, {}
    return before, after
