"""The record of unseen turns, and a listing that may end early, without a daemon."""

import shutil

from longwatch.store import Layout, catalog, unseen
from longwatch.store.journal import Journal, SessionEvent
from longwatch.store.records import utc_now
from longwatch.supervisor.service import schemas
from longwatch.supervisor.service.sessions import summaries
from longwatch.supervisor.service.sessions.listing_cache import ListingCache


def end_turn(journal, session):
    facts = {"type": "turn_ended", "key": session, "turn_id": "t", "final": True}
    journal.add(SessionEvent(at=utc_now(), session=session, **facts))


def test_nothing_seen_comes_back_when_a_file_is_lost_or_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(unseen, "MAX_UNSEEN", 3)
    layout, repairs = Layout(tmp_path), []
    (journal := Journal(layout, repairs.append)).open()

    def reopened():
        return unseen.UnseenTurns(layout, journal, utc_now(), repairs.append)

    end_turn(journal, "before")
    turns = reopened()
    for session in "abcd":
        end_turn(journal, session)
    assert turns.see({"c": "t", "d": "another"}) == ["c"]
    turns.save()
    assert list(reopened().endings()) == ["b", "d"]

    shutil.rmtree(layout.events)
    (journal := Journal(layout, repairs.append)).open()
    end_turn(journal, "e")
    assert list(reopened().endings()) == ["b", "d", "e"] and not repairs

    (tmp_path / "unseen.json").write_text("{")
    assert not reopened().endings()
    assert "unseen.json" in repairs[0].fault


def test_short_pages_miss_nothing_and_the_unseen_need_no_listing(tmp_path, monkeypatch):
    listing = ListingCache(layout := Layout(tmp_path))
    for name in ("a", "b-wanted", "c", "d-wanted"):
        catalog.create_session(layout, name, catalog.new_meta(utc_now(), "/", "x"), [])
    monkeypatch.setattr(summaries, "SHORT_PAGE_SECONDS", -1)
    wanted, pages, after = schemas.SessionFilter(q="wanted"), [], None
    while after or not pages:
        found = summaries.candidates(listing, wanted, {}, (), "id", after or "")
        page = summaries.session_page(layout, found, wanted, 10, True)
        pages.append([summary.id for summary in page.sessions])
        after = page.next
    assert pages == [[], ["b-wanted"], [], ["d-wanted"]]

    monkeypatch.delattr(ListingCache, "_list")
    only_unseen = schemas.SessionFilter(unseen=True)
    for order in ("id", "recent"):
        found = summaries.candidates(ListingCache(layout), only_unseen, {}, ["c"], order, "")
        assert [session for _, session in found] == ["c"]
