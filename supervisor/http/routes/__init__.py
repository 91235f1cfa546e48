"""The routes, with a module for each feature. docs/http-api.md is their manual."""

from ..api import operations

# Importing a module adds its routes to `operations`.
from . import daemon, fleet, history, messages, review, schedules, sessions, tidy, trust  # noqa: F401

__all__ = ["operations"]
