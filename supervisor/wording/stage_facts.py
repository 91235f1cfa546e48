"""The words for how far a session's work has come. Every screen uses these and no others."""

from typing import Literal

Stage = Literal[
    "blocked",  # It waits for the work of other sessions.
    "paused",
    "working",
    "needs you",
    "ready",  # It has passed, and has not landed.
    "queued to land",
    "in review",  # It is all in an open pull request.
    "landed",
    "failed",
    "no changes",
]
