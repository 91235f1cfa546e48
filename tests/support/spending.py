"""Writes turns that used tokens, at any time and with any model."""

import msgspec

from longwatch.parsers import Done, TextDelta, Usage
from longwatch.store import Store, catalog


def spend(layout, name, at, tokens, cost=0.5, *, model="", project=None):
    with Store(layout, name, agent_name="main", provider="claude/work", now=lambda: at) as store:
        store.append_user_turn("user", "cli", "Go on")
        store._log.model = model  # Only the daemon learns of a model.
        for event in (TextDelta("Done"), Usage(tokens, 1, cost_usd=cost), Done()):
            store.apply(event)
    if project:
        meta = msgspec.structs.replace(catalog.read_meta(layout, name), project=project)
        catalog.write_meta(layout, name, meta)
