"""An agent's own process cannot use longwatch to get more freedom."""

from tests.supervisor.sessions.asking import choose
from tests.support.as_an_agent import as_its_agent, statuses


def test_it_can_tighten_its_own_session_and_loosen_none(site):
    site.provider("free", type="claude", command=["true"], approvals="allow").start()
    own = site.session(settings={"permission_mode": "plan"})
    other = site.session("codex", settings={"sandbox": "workspace-write"})
    own.ask("hello")
    before = [own.get()["settings"], other.get()["settings"]]
    refused = as_its_agent(
        own,
        ("PATCH", own.path, {"settings": {"approvals": "allow"}}),
        ("PATCH", own.path, {"settings": {"permission_mode": None}}),
        ("PATCH", own.path, {"settings": {"approvals": "deny", "permission_mode": "auto"}}),
        ("PATCH", own.path, {"settings": {"env": {"NODE_OPTIONS": "--require=x"}}}),
        ("PATCH", own.path, {"cwd": "/"}),
        ("POST", f"{own.path}/messages", {"text": "/plan off"}),
        ("POST", f"{own.path}/agent", {"name": "free"}),
        ("POST", f"{own.path}/agent", {"name": "twin", "provider": "quick"}),
        ("PATCH", other.path, {"settings": {"sandbox": None}}),
        ("PATCH", other.path, {"settings": {"permission_mode": "never"}}),
    )
    assert statuses(refused) == [403] * 10
    assert refused[0].endswith(
        "cannot loosen a session's settings: approvals allow is looser than ask"
    )
    assert [own.get()["settings"], other.get()["settings"]] == before
    assert len(own.get()["agents"]) == 1

    allowed = as_its_agent(
        own,
        ("PATCH", other.path, {"settings": {"sandbox": "read-only", "approvals": "deny"}}),
        ("PATCH", own.path, {"title": "mine", "settings": {"model": "small"}}),
        ("POST", f"{own.path}/messages", {"text": "/plan"}),
    )
    assert statuses(allowed) == [403, 200, 202]


def test_no_other_agent_of_the_session_gets_looser_approvals(site):
    site.provider("free", **site.settings["providers"]["quick"], approvals="allow").start()
    own = site.session("free", settings={"approvals": "ask"})
    own.ask("hello")
    switch = ("POST", f"{own.path}/agent", {"name": "quick"})
    unset = ("PATCH", own.path, {"settings": {"approvals": None}})
    assert statuses(as_its_agent(own, switch, unset)) == [200, 403]


def test_a_mode_that_is_not_known_or_not_yet_listed_gives_no_freedom(site):
    own = site.scripted_acp(permission_mode="plan").start().session("acp")
    own.ask("hello")
    witness = site.root / "witness"
    with_env = {"permission_mode": "plan", "env": {"ACP_LOG": str(witness)}}
    bodies = [{"provider": "quick"}, {"provider": "acp", "settings": with_env}]
    assert statuses(as_its_agent(own, *(("POST", "/sessions", b) for b in bodies))) == [403, 403]
    assert not witness.exists()

    choose(own, permission_mode="odd")
    own.ask("hello")
    changes = [{"permission_mode": "yolo"}, {"approvals": "deny"}, {"permission_mode": "plan"}]
    requests = (("PATCH", own.path, {"settings": change}) for change in changes)
    assert statuses(as_its_agent(own, *requests)) == [403, 200, 200]


def test_it_starts_no_session_that_is_looser_than_its_own(site):
    own = site.start().session(settings={"approvals": "deny"})
    own.ask("hello")

    def starting(*each):
        bodies = ({"cwd": str(site.work), "settings": settings} for settings in each)
        return statuses(as_its_agent(own, *(("POST", "/sessions", body) for body in bodies)))

    edits, env = {"permission_mode": "acceptEdits"}, {"env": {"A": "1"}}
    assert starting({"approvals": "ask"}, edits, env, {}) == [403, 403, 403, 201]
    choose(own, approvals="allow")
    assert starting({"approvals": "allow"}, env, edits) == [201, 201, 403]
