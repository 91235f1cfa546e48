import pytest


@pytest.fixture
def site(walled):
    return walled
