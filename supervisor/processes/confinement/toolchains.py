"""Finds what the programs on a PATH need, so that they work without the rest of HOME."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import longwatch.parsers
import longwatch.store

from ..environment import NETWORK, TOOLCHAINS
from .mounts import MountPlan, is_system
from .walls import lies_in

MAX_PROGRAMS = 2000  # in one folder of the PATH
# Only these are taken from beside a `bin`, since ~/.cargo and ~/.local also hold tokens.
_BESIDE_BIN = (
    *("bin", "sbin", "lib", "lib64", "libexec", "include", "pyvenv.cfg", "ssl", "condabin"),
    *("versions", "version", "installs", "plugins", "shims", "pyenv.d", "rbenv.d", "tools"),
)
# A folder with one of these is a toolchain's own, and nobody keeps other things there.
_OF_A_WHOLE_PREFIX = (
    *("pyvenv.cfg", "conda-meta", "include/node", "lib/jrt-fs.jar", "pkg/tool", "bin/brew"),
    *("bin/m2.conf", "bin/flutter", "codex-resources", "codex-path"),
)
# Version managers keep these in the home, apart from the folder that is on the PATH.
_COMPANIONS = {
    ".cargo/bin": (".rustup",),
    ".asdf/shims": (".tool-versions",),
    ".local/share/mise/shims": (".config/mise/config.toml", ".tool-versions"),
}
# These name toolchains. The other variables of the kind name caches, or settings with tokens.
_ROOTS = re.compile(
    r"RUSTUP_HOME|GOROOT|JAVA_HOME|M(2|AVEN)_HOME|(DOTNET|FLUTTER|SDK|VCPKG_)_?ROOT|CUDA_HOME"
    r"|ANDROID_.*|.*_PATH|CPATH"
)


def show(plan: MountPlan, environment: Mapping[str, str], home: str) -> None:
    for folder in _paths(environment.get("PATH", "")):
        if not (real := plan.resolve(folder)) or lies_in(home, real):
            continue
        _show_folder(plan, real, home)
        if not lies_in(real, "/usr/local") and is_system(real):
            continue
        with contextlib.suppress(OSError), os.scandir(real) as entries:
            for entry, _ in zip(entries, range(MAX_PROGRAMS), strict=False):
                if entry.is_symlink():
                    show_program(plan, entry.path, home)
        for name in _COMPANIONS.get(os.path.relpath(real, home), ()):
            plan.read(os.path.join(home, name))
    for name in (*filter(_ROOTS.fullmatch, TOOLCHAINS), *NETWORK):
        for path in _paths(environment.get(name, "")):
            if not lies_in(home, os.path.realpath(path)):
                plan.read(path)


def show_program(plan: MountPlan, path: str, home: str, *, is_interpreter: bool = False) -> None:
    """The file, the package or the prefix that it is part of, and its interpreter."""
    if not (real := plan.resolve(path)) or is_system(real) or not os.path.isfile(real):
        return
    plan.read(real)
    packages, found, _ = real.partition("/node_modules/")
    if found:
        plan.read(f"{packages}/node_modules")
    elif os.path.basename(folder := os.path.dirname(real)) in ("bin", "sbin", "libexec"):
        _show_folder(plan, folder, home)
    if is_interpreter or plan.is_doubted(real):  # An agent could name any file as the interpreter.
        return
    with contextlib.suppress(OSError), open(real, "rb") as file:
        if line := re.match(rb"#! *(/\S+)", file.read(256)):
            show_program(plan, os.fsdecode(line[1]), home, is_interpreter=True)


def show_longwatch(plan: MountPlan, home: str) -> None:
    """The daemon runs these files too, so they are read-only even in the agent's own directory."""
    packages = (Path(__file__).parents[1], Path(longwatch.parsers.__file__))
    for path in (*packages, Path(longwatch.store.__file__)):
        plan.read(str(path.parent), even_if_writable=True)
    for folder in sys.path:
        if os.path.basename(folder) in ("site-packages", "dist-packages"):
            plan.read(folder, even_if_writable=True)
    for prefix in (sys.prefix, sys.base_prefix):
        _show_folder(plan, os.path.join(prefix, "bin"), home)
    show_program(plan, sys.executable, home)


def _show_folder(plan: MountPlan, folder: str, home: str) -> None:
    plan.read(folder)
    prefix, name = os.path.split(folder)
    is_part = name in ("bin", "sbin", "libexec", "shims", "condabin")
    if not is_part or is_system(folder) or lies_in(home, prefix):
        return
    is_python = any(Path(prefix).glob("lib/python3*/os.py"))
    if is_python or any(os.path.exists(f"{prefix}/{mark}") for mark in _OF_A_WHOLE_PREFIX):
        plan.read(prefix)
        if base := plan.resolve(f"{prefix}/bin/python"):  # A venv borrows its interpreter.
            is_borrowed = os.path.isfile(base) and not lies_in(base, prefix)
            if is_borrowed and os.path.exists(f"{prefix}/pyvenv.cfg"):
                show_program(plan, base, home, is_interpreter=True)
        return
    for other in _BESIDE_BIN:
        plan.read(os.path.join(prefix, other))


def _paths(value: str) -> Iterator[str]:
    return filter(os.path.isabs, value.split(":"))
