"""Plays stories, and prints each fault with the way to see it again. It needs Linux.

It runs in a mount namespace of its own, so that it can fill disks without being root.
"""

import argparse
import collections
import json
import logging
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.releases.installation import PROJECT, Installation, build
from tests.work_model.story import DRAWS, FEATURES, Setting, play, shorten

NEWEST_GIT = PROJECT / ".tools/git-newest/bin/git"
GITS = {
    "system": {},
    "newest": {"git": str(NEWEST_GIT)},
    "reftable": {"git": str(NEWEST_GIT), "ref_format": "reftable"},
}
ALONE = ["unshare", "--map-root-user", "--mount"]


def numbers(text):
    """Such as 1,4,10-19."""
    spans = (part.partition("-") for part in text.split(","))
    return [n for first, _, last in spans for n in range(int(first), int(last or first) + 1)]


def names(text):
    return text.split(",")


def parse():
    parser = argparse.ArgumentParser("python -m tests.work_model", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=numbers, default=[0], help="such as 7, or 0-49")
    add("--steps", type=int, default=400, help="for each seed")
    add("--git", choices=[*GITS, "each"], default="each", help="with each, the seed chooses")
    add("--release", help="a commit, or its built package, to run in place of the checkout")
    add("--features", type=names, help=f"in place of the seed's choice from: {', '.join(FEATURES)}")
    add("--draws", type=names, help=f"draw only these: {', '.join(DRAWS)}")
    add("--in-order", action="store_true", help="take those draws in turn")
    add("--ill-luck", type=float, default=1, help="multiplies the chance of trouble")
    add("--until", metavar="PATTERN", help="stop at the first fault that matches")
    add("--shorten", action="store_true", help="find the draws which that fault needs")
    add("--only", type=numbers, help="play only the draws with these numbers")
    add("--verbose", action="store_true", help="print every step")
    add("--json", type=Path, help="write the faults and the counts of steps to this file")
    add("--is-alone", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def play_all(options, command):
    tally, faults = collections.Counter(), []
    passed_on = ("steps", "features", "draws", "in_order", "ill_luck", "until")
    chosen = {name: getattr(options, name) for name in passed_on}
    for seed in options.seeds:
        git = list(GITS)[seed % len(GITS)] if options.git == "each" else options.git
        setting, only = Setting(**GITS[git], **command, **chosen), options.only
        if options.shorten:
            print("--only", ",".join(map(str, only := shorten(seed, setting))))
        world, _ = play(seed, setting, only)
        tally += world.tally
        if options.verbose or options.shorten:
            print(f"seed {seed} has {', '.join(sorted(world.features))}", *world.log, sep="\n")
        for fault, (step, detail) in world.faults.items():
            print(f"--seeds {seed} --git {git} --steps {step} | {fault} | {detail}", flush=True)
        if world.faults and not options.verbose:  # A fault of timing may never come again.
            first = min(step for step, _ in world.faults.values())
            print(*world.log[max(0, first - 30) : first + 1], sep="\n", flush=True)
        faults += world.faults
        if setting.is_found(faults):
            break
    used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    seconds = sum(usage.ru_utime + usage.ru_stime for usage in used)
    print(", ".join(f"{count} {kind}" for kind, count in sorted(tally.items())))
    print(f"{tally.total()} steps, {len(faults)} faults, {seconds:.0f} s of CPU")
    if options.json:
        options.json.write_text(json.dumps({"faults": faults, "steps": tally}))
    return bool(faults)


def main():
    if not (options := parse()).is_alone:
        again = [sys.executable, "-m", "tests.work_model", "--is-alone", *sys.argv[1:]]
        os.execvp(ALONE[0], [*ALONE, *again])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A story then ends its processes.
    logging.getLogger("daemon").disabled = True
    with tempfile.TemporaryDirectory(prefix="") as scratch:
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", scratch], check=True)
        tempfile.tempdir, command = scratch, {}
        try:
            if options.release:
                if not (package := Path(options.release)).is_dir():
                    package = build(options.release, Path(scratch))
                command = {"command": Installation(package, Path(scratch, "venv")).command}
            return play_all(options, command)
        finally:
            subprocess.run(["umount", "--lazy", scratch], check=True)


if __name__ == "__main__":
    sys.exit(main())
