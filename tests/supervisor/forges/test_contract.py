"""One suite for both forges: a real Gitea, and a GitHub that is held to its OpenAPI description."""

import time

import pytest
import trio

from longwatch.store.pulls import Place
from longwatch.supervisor.errors import ForgeError, ForgeRefusedError
from longwatch.supervisor.forges.access import Forges
from longwatch.supervisor.forges.facts import LineComment, ci_of
from longwatch.supervisor.forges.github import GitHub
from tests.supervisor.forges.worlds import LABEL, OnGitea, connect, push_as_dev
from tests.support.fake_github import RefusedError
from tests.support.site import eventually

WORKFLOW = "on: push\njobs:\n  tests:\n    runs-on: any\n    steps:\n      - run: 'false'\n"


@pytest.fixture
def using(site, git, monkeypatch):
    """Runs an async function with the world's forge."""
    monkeypatch.setattr("os.environ", site.env)

    def using(world, use, seconds_between_writes=0):
        async def main():
            token_file = str(site.root / "forge-token")
            place = Place(type=world.type, url=world.url, repo=world.repo, token_file=token_file)
            try:
                await use((forges := Forges()).of(place))
            finally:
                await forges.close()

        monkeypatch.setattr(GitHub, "SECONDS_BETWEEN_WRITES", seconds_between_writes)
        connect(site, git, world)
        trio.run(main)

    return using


def test_people_issues_and_comments(world, using):
    async def use(forge):
        assert await forge.own_name() == "bot"
        assert (await forge.repository())[:2] == ("main", True)
        rights = [
            await forge.may_write(name) for name in ("owner", "dev", "stranger", "nobody", "")
        ]
        assert (rights, forge.is_blind) == ([True, True, False, False, False], False)
        first, _, third = (world.open_issue(f"title {n}", "text", "stranger") for n in range(3))
        (
            world.label(third),
            world.label(first, "stranger"),
            world.unlabel(first),
            world.label(first, "owner"),
        )
        assert [issue.number for issue in await forge.labelled(LABEL)] == [first, third]
        assert await forge.labelled("typo") == []
        assert (await forge.labellings(first, LABEL.upper()))[-1].by == "owner"
        assert (await forge.issue(first))[1:7] == (
            "title 0",
            "text",
            "stranger",
            {LABEL},
            True,
            False,
        )
        posted = await forge.post(first, "one")
        await forge.edit(posted.id, "two")
        assert [(each.author, each.text) for each in await forge.comments(first)] == [
            ("bot", "two")
        ]
        await forge.delete(posted.id)
        for request in (lambda: forge.edit(posted.id, "three"), lambda: forge.issue(999)):
            with pytest.raises(ForgeRefusedError) as refusal:
                await request()
            assert refusal.value.answer == 404

    using(world, use)


@pytest.mark.slow
def test_long_lists_are_read_to_their_end(world, using):
    async def use(forge):
        size = forge.PAGE[1]
        numbers = [world.open_issue("title") for _ in range(size)]
        for number in numbers:
            world.label(number), world.comment(numbers[0], "text")
        assert len(await forge.labelled(LABEL)) == len(await forge.comments(numbers[0])) == size
        world.label(world.open_issue("title")), world.comment(numbers[0], "text")
        assert len(await forge.labelled(LABEL)) == len(await forge.comments(numbers[0])) == size + 1
        world.unlabel(numbers[0]), world.label(numbers[0], "owner")
        assert (await forge.labellings(numbers[0], LABEL))[-1].by == "owner"

    using(world, use)


@pytest.mark.slow
def test_a_pull_request_from_its_opening_to_its_merge(world, using, site, git):
    async def use(forge):
        git("push", "-q", world.push_url, "main:refs/heads/a/b")
        old = push_as_dev(site, git, world, "a/b", {"new": "1\n2\n"})
        assert await forge.find_pull(world.repo, "a/b", old, ()) is None
        made = await forge.open_pull(world.repo, "a/b", "main", "title", "text", is_draft=False)
        with pytest.raises(ForgeRefusedError):
            await forge.open_pull(world.repo, "a/b", "main", "title", "text", is_draft=False)
        assert (made.state, made.head, made.base, made.is_draft) == ("open", old, "main", False)
        assert [pull.number for pull in await forge.recent_pulls(1)] == [made.number]
        assert (await forge.issue(made.number)).is_a_pull
        assert await forge.tip("a/b") == old and ci_of(await forge.checks(old)) == "none"
        for state, name, ci in (
            ("failure", "a", "red"),
            ("pending", "b", "pending"),
            ("success", "b", "red"),
            ("success", "a", "green"),
        ):
            world.report(old, state, name=name)
            assert ci_of(await forge.checks(old)) == ci

        (
            world.review(made.number, "reject", "no", [("new", 2, "this")]),
            world.review(made.number, "approve", by="owner"),
        )
        assert [each[1:] for each in await forge.reviews(made.number)][-1] == (
            "owner",
            "approved",
            old,
            "",
            (),
        )
        assert (await forge.reviews(made.number))[0][2:] == (
            "changes_requested",
            old,
            "no",
            (LineComment("new", 2, "this"),),
        )

        head = push_as_dev(site, git, world, "a/b", {".gitea/workflows/ci.yml": WORKFLOW})
        world.fail_a_job(head, "the start\n" + "filler\n" * 2000 + "the end\n")
        failed = await forge.checks(head)
        (log,) = (await forge.logs(head, failed)).values()
        assert ci_of(failed) == "red" and "the end" in log and "the start" not in log

        eventually(lambda: world.pull(made.number)["head"] == head)
        for commit in (old, head):
            while (await forge.pull(made.number)).state == "open":
                try:
                    await forge.merge(made.number, commit)
                except ForgeRefusedError as error:
                    if error.answer != 405:  # Gitea is still trying the merge by itself.
                        assert (commit, error.answer) == (old, 409)
                        break
                    await trio.sleep(0.1)
        merged = await forge.find_pull(world.repo, "a/b", head, ())
        assert (merged.state, merged.head, merged.merge_commit) == (
            "merged",
            head,
            await forge.tip("main"),
        )
        assert await forge.find_pull(world.repo, "a/b", head, [made.number]) is None

    using(world, use)


def test_in_an_organisation_on_gitea_only_an_admin_can_tell_who_may_write(gitea_users, using):
    async def use(forge):
        assert (await forge.may_write("dev"), await forge.may_write("bot"), forge.is_blind) == (
            False,
            True,
            True,
        )
        world.call("owner", "PUT", "collaborators/bot", permission="admin")
        assert (await forge.may_write("owner"), await forge.may_write("stranger")) == (True, False)
        assert not forge.is_blind

    using(world := OnGitea(gitea_users, "team"), use)


@pytest.mark.slow
def test_the_owner_of_a_private_repository_on_gitea_gets_its_logs(on_gitea, using, site, git):
    async def use(forge):
        head = push_as_dev(site, git, on_gitea, "main", {".gitea/workflows/ci.yml": WORKFLOW})
        on_gitea.call("owner", "PATCH", "", private=True), on_gitea.fail_a_job(head, "the end")
        assert "the end" in str(await forge.logs(head, await forge.checks(head)))

    on_gitea.token = on_gitea.users.tokens["owner"]
    using(on_gitea, use)


def test_the_rules_for_clients_of_github(on_github, using):
    hub = on_github.hub

    async def use(forge):
        number = on_github.open_issue("title")
        assert await forge.issue(number) == await forge.issue(number)
        assert [status for *_, status in hub.requests] == [200, 304]
        began, hub.headers = time.monotonic(), {"X-Poll-Interval": "90"}
        await forge.post(number, "one"), await forge.post(number, "two")
        assert time.monotonic() - began >= 0.3 and forge.link.poll_seconds == 90
        spent = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 600)}
        for refusal, seconds in (
            ((429, "", {"Retry-After": "30"}), 30),
            ((403, "", spent), 600),
            ((403, "secondary rate limit"), 60),
            ((403, "secondary rate limit"), 120),
        ):
            hub.trouble, before = (
                lambda *_, args=refusal: _raise(RefusedError(*args)),
                len(hub.requests),
            )
            for _ in range(2):
                with pytest.raises(ForgeError, match="rate limit"):
                    await forge.issue(number)
            assert len(hub.requests) == before + 1
            assert forge.link._paused_until - trio.current_time() == pytest.approx(seconds, abs=10)
            forge.link._paused_until = 0

    using(on_github, use, 0.3)


def _raise(error):
    raise error


def test_the_fake_notices_what_github_would_not_take(on_github, using):
    async def use(forge):
        for request in (
            lambda: forge.link.get("/repos/owner/app/pulls", list, state="merged"),
            lambda: forge.link.send("POST", "/repos/owner/app/issues/1/comments", dict, body=1),
        ):
            with pytest.raises(ForgeError):
                await request()
            assert on_github.hub.faults.pop()

    using(on_github, use)
