"""`python -m benchmarks [NAME ...]` prints the table of docs/contributors/performance.md."""

import logging
import sys
import time

from benchmarks import (
    confinement,
    console_changes,
    console_overview,
    console_transcript,
    first_text,
    fleet,
    floods,
    footprint,
    forge,
    merge_queue,
    neighbours,
    notifying,
    pauses,
    snapshots,
    streaming,
)
from longwatch.supervisor.processes.platform import raise_descriptor_limit

ALL = [
    floods.throughput,
    streaming.one_stream,
    streaming.two_hundred_agents,
    streaming.thousand_agents,
    first_text.warm_agent,
    first_text.after_idle_exit,
    notifying.webhook_delay,
    neighbours.bad_neighbours,
    snapshots.large_repository,
    snapshots.first_start,
    merge_queue.backlog,
    merge_queue.whole_backlog,
    footprint.agents,
    confinement.confinement,
    pauses.paused_work,
    footprint.many_sessions,
    footprint.long_session,
    console_overview.thousand_sessions,
    console_overview.board_of_a_thousand,
    console_transcript.thousand_turns,
    console_changes.long_diff,
    fleet.remote_stream,
]
# These take long, and show only how a cost grows. They run when they are named.
BY_NAME_ONLY = [
    merge_queue.thousand_tasks,
    merge_queue.large_backlog,
    forge.quiet_pull_requests,
    footprint.ten_times_the_sessions,
    fleet.placement,
]

logging.disable()
raise_descriptor_limit()
print("| what | longwatch | beside | target | |\n|---|---|---|---|---|")
by_name = {benchmark.__name__: benchmark for benchmark in ALL + BY_NAME_ONLY}
for benchmark in [by_name[name] for name in sys.argv[1:]] or ALL:
    began = time.monotonic()
    benchmark()
    print(f"{benchmark.__name__} took {time.monotonic() - began:.0f} s", file=sys.stderr)
