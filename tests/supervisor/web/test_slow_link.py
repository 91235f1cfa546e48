"""The console on a poor link."""

import pytest
from playwright.sync_api import expect

from tests.supervisor.web.inspecting import assert_accessible, assert_fits
from tests.supervisor.web.using import answers, press, say, visit
from tests.support.site import counted


@pytest.mark.slow
def test_a_phone_in_a_tunnel_sends_once_and_gets_the_whole_answer(site, phone, slow_link):
    session = site.start().session()
    visit(phone, site, session, via=slow_link.address)
    say(phone, "count 40 5", "Send")
    expect(answers(phone)).to_contain_text(counted(40))
    expect(phone.get_by_role("button", name="Send", exact=True)).to_be_visible()
    with slow_link.stalled():
        phone.get_by_label("Message", exact=True).fill("count 3")
        press(phone, "Send")
        session.ask("count 2")
        expect(answers(phone)).to_have_count(1)
    expect(answers(phone)).to_have_count(3)
    assert site.prompts_run(session) == ["count 40 5", "count 2", "count 3"]
    assert_fits(phone)
    assert_accessible(phone)
