import pytest

from tests.supervisor.forges.worlds import OnGitea, OnGitHub, Users
from tests.support import gitea
from tests.support.fake_github import DESCRIPTION, FakeGitHub
from tests.support.needs import need


@pytest.fixture
def site(walled):
    return walled


@pytest.fixture(scope="session")
def gitea_users():
    with gitea.running() as url:
        yield Users(url)


@pytest.fixture
def on_gitea(gitea_users):
    return OnGitea(gitea_users)


@pytest.fixture
def on_github(site):
    need(DESCRIPTION.exists(), "npm, with which `make test` gets GitHub's OpenAPI description")
    with FakeGitHub(site.root / "github.git") as hub:
        yield OnGitHub(hub)


@pytest.fixture(params=["gitea", "github"])
def world(request):
    return request.getfixturevalue(f"on_{request.param}")
