"""`python -m benchmarks [NAME ...]` prints the table of docs/performance.md."""

import logging
import sys

from . import (
    console_changes,
    console_overview,
    console_transcript,
    fleet,
    footprint,
    neighbours,
    notifying,
    schedules,
    snapshots,
    streaming,
)

ALL = [
    streaming.throughput,
    streaming.acp_throughput,
    streaming.parser_and_store,
    streaming.delay,
    streaming.first_text,
    notifying.webhook_delay,
    neighbours.bad_neighbours,
    snapshots.large_repository,
    footprint.agents,
    schedules.idle_schedules,
    footprint.many_sessions,
    footprint.long_session,
    footprint.ten_times_the_sessions,
    console_overview.thousand_sessions,
    console_transcript.thousand_turns,
    console_changes.long_diff,
    fleet.remote_stream,
    fleet.placement,
]

logging.disable()
print("| what | longwatch | beside | target | |\n|---|---|---|---|---|")
by_name = {benchmark.__name__: benchmark for benchmark in ALL}
for name in sys.argv[1:] or by_name:
    by_name[name]()
