"""What users of a released version may rely on: its files, its live agents and its surface.

To add a release, run `python -m tests.releases.record COMMIT` and name the commit below. What was
recorded is never edited: when one of these tests fails, it is today's code that must change.
"""

from pathlib import Path

RELEASES = ["0df752e", "63275e3"]


def recorded(release):
    """The directory that holds what was recorded of a release."""
    return Path(__file__).with_name("recorded") / release
