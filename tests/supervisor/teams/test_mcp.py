"""`longwatch mcp`, with the official client, and `--delegate` with the real CLIs."""

import json
import time

import pytest
import trio

from tests.supervisor.confinement.rig import with_cli
from tests.supervisor.merge_queue.queue_kit import at_stage, files
from tests.supervisor.teams.team_kit import reviewer, tools_of
from tests.support.site import Session

TOOL_NAMES = {
    "claude": "mcp__longwatch__{}",
    "codex": "mcp__longwatch/{}",
    "gemini": "mcp_longwatch_{}",
    "opencode": "longwatch_{}",
}


def test_a_client_runs_tasks_with_dependencies_through_a_kill(site, git):
    go = site.root / "go"
    first = {"name": "a", "prompt": f"sh until [ -e {go} ]; do sleep 0.02; done; seq 9000 >a"}

    async def use():
        async with tools_of(site.start(), "--approvals", "allow", "--land") as call:
            async with trio.open_nursery() as nursery:
                for _ in range(3):
                    nursery.start_soon(lambda: call("start_task", **first))
            await call("start_task", name="b", prompt="sh cp a b; cat b", after=["a"])
            assert not (await call("wait_for_tasks", names=["a", "b"], seconds=0.1))["finished"]
            site.crash_and_start()
            assert (await call("start_task", **first))["was_started_before"]
            assert "another prompt" in await call.refusal("start_task", name="a", prompt="other")
            go.touch()
            waited = await call("wait_for_tasks", names=["a", "b"])
            assert [task["outcome"] for task in waited["tasks"]] == ["answered"] * 2
            page, text = {"next_offset": 0}, ""
            while "next_offset" in page:
                page = await call("read_answer", name="b", offset=page["next_offset"])
                text += page["answer"]
            assert text.split() == [*map(str, range(1, 9001))]
            assert "+++ b/a" in (await call("read_diff", name="a"))["patch"]

            await call("start_task", name="c", prompt="sh touch c", land=True)
            assert (await call("wait_for_tasks", names=["c"]))["tasks"][0]["stage"] == "landed"
            for was_sent in (False, True):
                sent = await call("send_message", name="a", text=f"gate {site.root}/never")
                assert sent["was_sent_before"] == was_sent
            Session(site, "a").until_text("before")
            assert (await call("stop_task", name="a"))["stopped"]
            assert {task["name"] for task in (await call("list_tasks"))["tasks"]} == {*"abc"}

    trio.run(use)
    assert len(site.prompts_run(Session(site, "a"))) == 2
    assert files(git) == [".gitignore", "c", "file"]


def test_a_client_can_approve_nothing_loosen_nothing_and_reach_no_other_session(site, git):
    reviewer(site, "echo done", name="loose", approvals="allow").start()
    assert "nobody" in site.cli("mcp", "--project", "nobody", ok=False).stderr
    site.session(id="private").ask("a secret")
    site.session(id="unused", settings={"approvals": "allow"}, worktree=True)

    async def use():
        async with tools_of(site) as call:
            offered = {tool.name for tool in (await call.client.list_tools()).tools}
            assert offered == {
                *("start_task", "list_tasks", "wait_for_tasks", "read_answer", "read_diff"),
                *("send_message", "stop_task"),
            }
            await call("start_task", name="asks", prompt='use Bash {"command": "make"}')
            (task,) = (await call("wait_for_tasks", names=["asks"]))["tasks"]
            assert not task["finished"] and "longwatch approvals" in task["needs_a_person"]
            for tool, arguments in (
                ("start_task", {"name": "x", "prompt": "hi", "provider": "loose"}),
                ("start_task", {"name": "x", "prompt": "hi", "land": True}),
                ("start_task", {"name": "x", "prompt": "hi", "after": ["private"]}),
                ("start_task", {"name": "unused", "prompt": "hi"}),
                ("start_task", {"name": "../x", "prompt": "hi"}),
                ("start_task", {"name": "box:x", "prompt": "hi"}),
                ("send_message", {"name": "private", "text": "hi"}),
                ("wait_for_tasks", {"names": ["private"]}),
                *(
                    (tool, {"name": "private"})
                    for tool in ("read_answer", "read_diff", "stop_task")
                ),
            ):
                assert "secret" not in await call.refusal(tool, **arguments)
            assert [task["name"] for task in (await call("list_tasks"))["tasks"]] == ["asks"]
            await call("stop_task", name="asks")
            site.cli("set", "asks", "--approvals", "allow")
            assert "looser" in await call.refusal("send_message", name="asks", text="hi")

    trio.run(use)
    assert {each["id"] for each in site.get("/sessions")["sessions"]} == {
        "private",
        "unused",
        "asks",
    }
    header = {"Longwatch-Tool": json.dumps({"session": {"cwd": str(site.work)}})}
    for path, body in (("approvals/1", {"decision": "allow"}), ("land", {}), ("fork", {})):
        assert (
            site.http.post(f"/sessions/asks/{path}", headers=header, json=body).status_code == 403
        )


@pytest.mark.torture
def test_a_wait_returns_before_a_client_gives_up(site):
    async def use():
        async with tools_of(site.start()) as call:
            await call("start_task", name="a", prompt=f"gate {site.root}/never")
            began = time.monotonic()
            assert not (await call("wait_for_tasks", names=["a"], seconds=3600))["finished"]
            assert 40 < time.monotonic() - began < 55

    trio.run(use)


class TestWithinWalls:
    @pytest.fixture
    def site(self, walled):
        return walled

    @pytest.mark.slow
    @pytest.mark.parametrize(
        "name",
        [
            "claude",
            "codex",
            *(pytest.param(n, marks=pytest.mark.torture) for n in ("gemini", "opencode")),
        ],
    )
    def test_a_real_cli_delegates_through_a_kill(self, site, git, name):
        settings = {"approvals": "allow", "delegate": True}
        parent = (
            with_cli(site, name).start().session(name, id="top", worktree=True, settings=settings)
        )

        def call(tool, **arguments):
            turn = parent.ask(f"tool {TOOL_NAMES[name].format(tool)} {json.dumps(arguments)}")
            return "".join(turn["text"].replace("\\", "").split())

        (site.state / "worktrees/top/mine").write_text("the parent's\n")
        task = {"name": "kid", "prompt": "sh cp mine copy", "provider": "quick", "land": True}
        assert '"was_started_before":false' in call("start_task", **task)
        site.crash_and_start()
        assert '"was_started_before":true' in call("start_task", **task)
        assert '"outcome":"answered"' in call("wait_for_tasks", names=["kid"])
        child = at_stage(site, "kid.top", "landed")
        assert (child["parent"], child["confined"]) == ("top", True)
        assert git("show", "longwatch/top:copy") == "the parent's\n"
        assert len(Session(site, "kid.top").turns("assistant")) == 1
