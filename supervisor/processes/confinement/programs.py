"""The two programs that build the walls, and what to tell a person when they cannot."""

import os
import shutil
import sys

from ...errors import CannotConfineError
from ..activation import Activation

WAY_OUT = (
    "To run it with all of your own rights instead, give --no-confine, or set confine = false for "
    "its provider or project"
)
_INSTALL = {
    "bwrap": "install bubblewrap, as with `sudo apt install bubblewrap`",
    "nsenter": "install util-linux",
}
_APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_APPARMOR = (
    "AppArmor forbids bwrap to make namespaces; give it the profile in docs/confinement.md, "
    "under Requirements"
)
_CONTAINER = (
    "this system forbids the namespaces that it needs, as most containers do; allow user "
    "namespaces and a new /proc, as docs/confinement.md says under Requirements"
)


def find(name: str) -> str:
    if sys.platform != "linux":
        raise refusal("it needs Linux", "run longwatch in a Linux virtual machine")
    path = Activation(os.environ).search_path(())
    if not (found := shutil.which(name, path=path if name == "bwrap" else f"{path}:{os.defpath}")):
        raise refusal(f"{name} is not on the daemon's PATH", _INSTALL[name])
    return found


def failure(said: str) -> CannotConfineError:
    """`said` is what bwrap or nsenter wrote as it failed."""
    remedy = _CONTAINER
    if "Unknown option" in said:
        remedy = "update bubblewrap, to 0.10 or a build that has its security fixes"
    elif os.path.exists(_APPARMOR_SWITCH):
        with open(_APPARMOR_SWITCH) as switch:
            remedy = _APPARMOR if switch.read().strip() == "1" else remedy
    return refusal(" ".join(said.split())[-300:].rstrip(".") or "bwrap failed", remedy)


def refusal(cause: str, remedy: str) -> CannotConfineError:
    return CannotConfineError(
        f"the session must be confined, and cannot be: {cause}; {remedy}. {WAY_OUT}", cause, remedy
    )
