import json

import pytest

from tests.parsers.acp import schema


@pytest.fixture
def site(site):
    """Every line that the scripted agent was sent must fit the schema, where that is installed."""
    yield site
    log = site.root / "acp.log"
    if log.exists() and schema.SCHEMA.exists():
        for line in log.read_text().splitlines():
            schema.check(json.loads(line))
