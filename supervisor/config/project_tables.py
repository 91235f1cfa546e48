"""Writes a project's table into the config file, and leaves the rest of that as it is."""

import os
import stat
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from longwatch.store import disk

from ..errors import ConfigError
from .loader import load_config

Values = Mapping[str, str | bool | list[str]]


def as_text(name: str, values: Values) -> str:
    return tomlkit.dumps({"projects": {name: values}})


def save(path: Path, name: str, values: Values) -> None:
    """Set these keys. An empty value removes one. If the result would not load, nothing changes."""
    real = path.resolve()  # A link stays a link.
    try:
        old = real.read_bytes().decode() if real.exists() else ""
        new = _edited(old, name, values)
        real.parent.mkdir(parents=True, exist_ok=True)
        _check_loads(path, new)
        before = real.stat() if real.exists() else None
        if before and not os.access(real, os.W_OK):
            raise ConfigError(f"{path} is read-only; add this to it:\n{as_text(name, values)}")
        disk.replace_file(real, new.encode())
        if before:
            real.chmod(stat.S_IMODE(before.st_mode))
            if os.geteuid() == 0:
                os.chown(real, before.st_uid, before.st_gid)
    except (OSError, TOMLKitError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ConfigError(
            f"cannot write {path}: {reason}; add this to it:\n{as_text(name, values)}"
        ) from None


def _edited(old: str, name: str, values: Values) -> str:
    mark = "\ufeff" * old.startswith("\ufeff")
    old, given = old.removeprefix(mark), {key: value for key, value in values.items() if value}
    document, wanted = tomlkit.parse(old), tomllib.loads(old)
    projects = document.get("projects", {})
    if name in projects:
        for key in values.keys() - given.keys():
            projects[name].pop(key, None)
        projects[name].update(given)
        new = tomlkit.dumps(document)
    elif isinstance(projects, InlineTable):
        (table := tomlkit.inline_table()).update(given)
        projects[name] = table
        new = tomlkit.dumps(document)
    else:  # At the very end, it parts no comment from its table.
        added = "\n" * (bool(old) + (old[-1:] not in ("", "\n"))) + as_text(name, given)
        new = old + (added.replace("\n", "\r\n") if "\r\n" in old else added)
    kept = wanted.setdefault("projects", {}).get(name, {})
    wanted["projects"][name] = {k: v for k, v in kept.items() if k not in values} | given
    if tomllib.loads(new) != wanted:
        raise ValueError("its layout is one that cannot be edited safely")
    return mark + new


def _check_loads(path: Path, text: str) -> None:
    """The trial lies beside the file, since paths in a config are relative to it."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as trial:
        trial.write(text.encode())
        trial.flush()
        try:
            load_config(trial.name)
        except ConfigError as error:
            raise ConfigError(str(error).replace(trial.name, str(path))) from None
