"""Really tries confinement, with a network, so that a session is refused before it is made."""

import functools
import tempfile

from ...gate.keeper import Rules
from .. import short_run, tree
from ..launch import SHELL, Launch
from . import programs
from .bubblewrap import confined
from .mounts import MountPlan
from .walls import Walls


def check() -> None:
    """It blocks, and raises `CannotConfineError`."""
    _passes(programs.find("bwrap"))


@functools.cache
def _passes(bwrap: str) -> None:
    plan = MountPlan()
    plan.show_system()
    with tempfile.TemporaryDirectory(prefix="longwatch-") as folder:
        rules = Rules([], [], [], {}, "")
        walls = Walls(session="", state_dir="/", folder=folder, mounts=plan.finish(), rules=rules)
        try:
            with confined(Launch([SHELL, "-c", ":"], {}), walls) as launch:
                ended = short_run.run(launch, spares_strays=True)
            # The gate would leave by itself, but only after `doctor` has.
            tree.end_tree(folder, launch.gate)
        except OSError as error:
            raise programs.failure(str(error)) from None
    if ended.status:
        raise programs.failure(ended.output)
