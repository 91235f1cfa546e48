import pytest

from tests.releases import RELEASES
from tests.supervisor.slack.conftest import fake, slack  # noqa: F401


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    return request.param
