"""`python -m tests.simulation` tells seeds' stories, and prints their totals as JSON."""

import argparse
import json
import os
import sys
import tempfile
import traceback
from collections import Counter

from tests.simulation.backlog.story import BacklogStory
from tests.simulation.sabotage import SAFEGUARDS
from tests.simulation.story import Story
from tests.simulation.world import BrokenPromiseError

options = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
options.add_argument("--seed", type=int, default=0, help="the first seed; the next ones follow")
options.add_argument("--crashes", type=int, default=1, help="go on until there were so many")
options.add_argument("--backlog", action="store_true", help="tell of tasks that are to land")
options.add_argument("--verbose", action="store_true", help="print every step")
options.add_argument("--keep-going", action="store_true", help="report every seed that fails")
options.add_argument("--without", choices=SAFEGUARDS, help="take this safeguard out")
wanted = options.parse_args()
if wanted.without:
    SAFEGUARDS[wanted.without]()

seed, crashes, totals, digests, failures = wanted.seed, 0, Counter(), [], {}
in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
with tempfile.TemporaryDirectory(dir=in_memory) as scratch:
    while crashes < wanted.crashes and (wanted.keep_going or not failures):
        story = (BacklogStory if wanted.backlog else Story)(seed, scratch, verbose=wanted.verbose)
        try:
            story.tell()
        except Exception as error:
            is_promise = isinstance(error, BrokenPromiseError)
            failures[seed] = error.args[0] if is_promise else "the simulation raised an error"
            told = "\n".join(map(str, error.args)) if is_promise else traceback.format_exc()
            replay = f"--seed {seed}{' --backlog' * wanted.backlog} --verbose"
            print(f"Replay it with {replay}: {told}", file=sys.stderr, flush=True)
        digests.append(story.world.digest.hexdigest()[:12])
        seed, crashes, totals = seed + 1, crashes + story.crashes, totals + story.world.counts
outcome = {"seeds": seed - wanted.seed, "crashes": crashes, "failures": failures}
print(json.dumps(outcome | {"totals": dict(sorted(totals.items())), "digests": digests[:5]}))
sys.exit(bool(failures))
