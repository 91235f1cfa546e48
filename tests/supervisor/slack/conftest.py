import pytest

from tests.support.fake_slack import APP_TOKEN, BOT_TOKEN, MEMBER, OTHER_MEMBER, FakeSlack
from tests.support.site import eventually


@pytest.fixture
def fake():
    slack = FakeSlack()
    yield slack
    slack.close()
    assert slack.violations == []


@pytest.fixture
def slack(fake, site):
    """The site is configured for it. `slack.connect()` starts the daemon."""

    def connect():
        eventually(lambda: not fake.links)
        site.start()
        eventually(lambda: fake.links, "the link")
        return fake

    site.env |= {"SLACK_BOT_TOKEN": BOT_TOKEN, "SLACK_APP_TOKEN": APP_TOKEN}
    settings = {"allow_users": [MEMBER, OTHER_MEMBER], "cwd": "work", "api_url": f"{fake.url}/api/"}
    site.configure(slack=settings)
    fake.connect = connect
    yield fake
    log = site.log_file.read_text() if site.log_file.exists() else ""
    assert not any(secret in log for secret in (BOT_TOKEN, APP_TOKEN, "secret-ticket"))
