"""A card shows the whole effect of a request, before and after it is decided."""

import json
import sys

from tests.support import morse
from tests.support.site import eventually
from tests.support.with_morse import WITH_MORSE


def test_a_card_has_the_diff_the_directory_and_the_risks(site, slack):
    site.configure(slack={"provider": "morse"})
    site.provider("morse", command=[sys.executable, morse.__file__]).start(WITH_MORSE)
    eventually(lambda: slack.links)
    thread = slack.mention("Write it down")
    asked = json.dumps(slack.card(thread))
    slack.click(slack.card(thread), "Allow")
    eventually(lambda: "Allowed by" in slack.card(thread)["text"])
    for shown in (asked, json.dumps(slack.card(thread))):
        assert all(part in shown for part in ("+zebra", "Directory: /school", "Risk: Dust."))
