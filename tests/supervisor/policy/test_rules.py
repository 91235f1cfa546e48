"""A rule allows a request only if it covers all of it, and means the same with every agent."""

import os
import random
import shlex
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace

from longwatch.parsers import PARSERS, ApprovalRequest, ClaudeParser, Description
from longwatch.parsers.acp import permissions as acp
from longwatch.parsers.acp.tool_calls import ToolCall
from longwatch.parsers.codex import approvals as codex
from longwatch.parsers.codex.edits import file_edit
from longwatch.supervisor.config.quantities import Duration
from longwatch.supervisor.policy import rules
from longwatch.supervisor.policy.rules import Ruling, requests
from longwatch.supervisor.policy.rules.child import judge_script
from longwatch.supervisor.sessions import true_diffs
from tests.support.needs import need
from tests.support.recordings import lines

ALLOW = ["pytest *", "git *", "make test", "echo *", "cat docs/*", "uv run *", "test *", "eval *"]
DENY = ["git push *", "rm -rf *"]
NO_RULES = {"allow_commands": [], "deny_commands": [], "allow_edits": False, "protected": []}


@pytest.fixture
def cwd(tmp_path):
    (work := tmp_path.resolve() / "work").mkdir()
    (work / "sub").mkdir()
    (work / "out").symlink_to(tmp_path)
    return str(work)


def verdicts(scripts, cwd):
    rulings = {script: judge_script(script, cwd, cwd, ALLOW, DENY) for script in scripts}
    return {script: ruling and ruling.allows for script, ruling in rulings.items()}


def test_commands_that_the_patterns_cover_are_allowed(cwd):
    scripts = [
        "pytest",
        "pytest -k 'a or b' tests/*.py \"x $\" é",
        "'make' te\\st",
        "pytest -q 2>&1 | echo >/dev/null && git diff HEAD~1 || (make test; echo no)",
        "# Test it.\npytest \\\n  -x\n\nmake test </dev/null\n",
        'git commit -m "One\n\ntwo \\"three\\""',
        'echo "on $(git branch)" $(make test)',
        "cat docs/a.md",
        "cd sub && pytest",
        f"cd {cwd}; pytest",
        shlex.join(["/bin/bash", "-lc", "pytest -k 'a b' && make test"]),
        "test -f x",
    ]
    assert verdicts(scripts, cwd) == dict.fromkeys(scripts, True)


def test_in_doubt_no_rule_decides(cwd):
    scripts = [
        *("", "# nothing", "pytests", "./pytest", "make", "make test all", "make tes?"),
        *("pytest; curl x", "pytest | sh", "pytest\ncurl x", "(curl x)", "pytest $(curl x)"),
        *("pytest `echo`", "pytest <(echo)", "pytest $X", 'pytest "${X:=1}"', "pytest $((1))"),
        *("pytest >log", "pytest >&log", "pytest 2>/dev/null2", "pytest </dev/tcp/h/1"),
        *("make test >/dev/null all", "pytest <<E\nx\nE", "pytest <<<x", "pytest &"),
        *("X=1 pytest", "PATH=.; pytest", "export X=1", "pytest() { echo; }", "pytest {a,b}"),
        *("pytes? x", "$(echo pytest)", "pytest 'open", "pytest &&", "if pytest; then echo; fi"),
        *("cd .. && pytest", "cd out && pytest", "cd && pytest", "cd - && pytest", "cd /; pytest"),
        *("cd missing; pytest", "cd ~; pytest", "cd sub", "cat docs/../../key", "cat docs/*"),
        *("sudo pytest", "./bash -c pytest", "bash -c pytest x", "bash -c 'curl x'"),
        *("eval pytest", "test -v 'a[$(curl x)]'", "((pytest))"),
        # tree-sitter and bash read these differently.
        *("pytest\n\\\ncurl", "pytest\n\\curl x", "make \\ test", "make\\\ntest", "make\rtest"),
        # These may be what is denied.
        *("git $(echo push)", "git pus?", "uv run git push", "git -c alias.p=push p"),
    ]
    assert verdicts(scripts, cwd) == dict.fromkeys(scripts)


def test_a_denial_wins_and_sees_through_spellings(cwd):
    scripts = [
        *("git push", "/usr/bin/git push origin", "\\git 'pu'\"sh\"", "git $'push'"),
        *("git -C sub --no-pager push -f", "X=1 git push", "echo && git >/dev/null push"),
        *("env -i X=1 git push", "sudo -u me timeout 5 git push", "echo | xargs -n1 git push"),
        *("sh -ec 'git push'", "bash -lc \"eval 'git push'\"", "env -S 'git push'"),
        *("echo $(git push)", 'echo "`git push`"', "cat <(git push)", "git push >log &"),
        *("bash <<E\ngit push\nE", "sh <<<'git push'", "for a in b; do git push $a; done"),
        *("rm -fr x", "rm -r x -f", "find . -exec rm -rf {} +"),
    ]
    assert verdicts(scripts, cwd) == dict.fromkeys(scripts, False)
    others = ["git stash push", "echo git push", "rm -r x", "cat <<E\ngit push\nE"]
    assert verdicts(others, cwd) == dict.fromkeys(others)


WORDS = ["a", "a", "b", "'a b'", '"a"', "$(ok a)", '"$(only a)"', "2>&1", ">/dev/null", "s*"]
JOINS = ["; ", " && ", " || ", " | ", "\n", " # a\n"]
NOISE = [
    *" \t\n\r\\'\"`$(){}[]<>|&;#!=*~-2é\xa0",
    *("\\\n", "\\ ", "\n\\", "$(", "<<", " bad ", "bad", "$(bad)", "`bad`", ";bad", "\nbad"),
]


def random_script(chance):
    def command():
        start = chance.choice(["ok", "ok", "only a"])
        words = chance.choices(WORDS, k=chance.randrange(4) if start == "ok" else 0)
        return chance.choice(["{}", "{}", "{}", "({})"]).format(" ".join([start, *words]))

    script = "".join(command() + chance.choice(JOINS) for _ in range(chance.randrange(3)))
    script += command()
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(script))
        script = script[:at] + chance.choice(NOISE) + script[at:]
    return shlex.join(["bash", "-c", script]) if chance.random() < 0.1 else script


def test_real_bash_runs_only_allowed_commands_of_whatever_is_allowed(tmp_path, cwd):
    need(bash := shutil.which("bash"), "bash on PATH")
    (stubs := tmp_path / "stubs").mkdir()
    (stubs / "bash").symlink_to(bash)
    for name in ("ok", "only", "bad"):
        (stubs / name).write_text(f'#!/bin/sh\nprintf "%s\\0" "{name} $# $*" >>"$LOG"\n')
        (stubs / name).chmod(0o755)
    environment = {"PATH": str(stubs), "LOG": str(log := tmp_path / "log"), "HOME": cwd}
    chance, files, allowed = random.Random(26), os.listdir(cwd), 0
    for script in (random_script(chance) for _ in range(2000)):
        ruling = judge_script(script, cwd, cwd, ["ok *", "only a"], [])
        if not ruling:
            continue
        allowed += 1
        log.write_text("")
        ended = subprocess.run(
            [bash, "-c", script], cwd=cwd, env=environment, input=b"", capture_output=True
        )
        calls = log.read_text().split("\0")[:-1]
        assert all(call.startswith("ok ") or call == "only 1 a" for call in calls), script
        assert not ended.stderr or b"syntax error" in ended.stderr, script
        assert os.listdir(cwd) == files, script
    assert allowed > 100


def claude_asks(cwd, tool, **fields):
    request = {"subtype": "can_use_tool", "tool_name": tool, "input": fields}
    parser = ClaudeParser()
    (asked,) = parser.feed(
        lines({"type": "control_request", "request_id": "r", "request": request})
    )
    edit = parser.file_edit(asked.approval_id)
    return true_diffs.complete(asked, edit, cwd) if edit else asked


def codex_runs(cwd, **params):
    usual = {"command": "/bin/bash -lc 'pytest -q'", "cwd": cwd}
    return codex.for_command("r", usual | params, cwd, may_escape=False)


def codex_edits(cwd, *changes, **params):
    changes = [{"path": path, "kind": kind, "diff": ""} for path, kind in changes]
    return true_diffs.complete(codex.for_changes("r", params, changes), file_edit(changes), cwd)


def acp_asks(cwd, allowing="allow_once", **piece):
    (call := ToolCall("c")).update(piece)
    params = {"toolCall": piece, "options": [{"optionId": "yes", "kind": allowing}]}
    asked = acp.approval_for("r", call, params, can_warn_later=False, is_gemini=False)
    return true_diffs.complete(asked, edit, cwd) if (edit := acp.file_edit(params)) else asked


def gemini_runs(cwd, note):
    content = [{"type": "content", "content": {"type": "text", "text": note}}]
    return acp_asks(cwd, kind="execute", title="pytest -q", content=content)


def opencode_runs(cwd, allowing="allow_once", **given):
    return acp_asks(cwd, allowing, kind="execute", rawInput={"command": "pytest -q", **given})


def judged(asked, cwd, **given):
    is_bash = asked.tool_name not in PARSERS["claude"].other_shells
    return rules.judge(asked.description, cwd=cwd, is_bash=is_bash, **NO_RULES | given)


def running(command, **fields):
    return ApprovalRequest(
        "r", "Bash", "", description=Description(kind="run", subject=command, **fields)
    )


def test_a_pattern_means_the_same_with_every_agent(cwd):
    for asked in (
        claude_asks(cwd, "Bash", command="pytest -q", description="Test"),
        codex_runs(cwd),
        gemini_runs(cwd, f"[current working directory {cwd}] (Test)"),
        opencode_runs(cwd, workdir="sub"),
    ):
        assert judged(asked, cwd, allow_commands=ALLOW) == Ruling(True, 'allow_commands "pytest *"')


def test_a_ruling_names_its_patterns_and_a_denial_holds_wherever_the_command_runs(cwd):
    both = {"allow_commands": ALLOW, "deny_commands": DENY}
    ruling = judged(running("pytest a; make test; pytest b"), cwd, **both)
    assert ruling == Ruling(True, 'allow_commands "pytest *", "make test"')
    ruling = judged(running("git push", directory="/", leaves_sandbox=True), cwd, **both)
    assert ruling == Ruling(False, 'deny_commands "git push *"')


def test_a_request_for_more_than_a_command_here_is_not_allowed_and_starts_no_child(
    cwd, monkeypatch
):
    monkeypatch.delattr(requests, "short_run")
    assert judged(running("pytest"), cwd, allow_edits=True) is None
    for asked in (
        running("pytest", is_cut=True),
        running("pytest", leaves_sandbox=True),
        running("pytest " + "x" * requests.MAX_COMMAND_CHARS),
        claude_asks(cwd, "Bash", command="pytest", run_in_background=True),
        claude_asks(cwd, "Bash", command="pytest", dangerouslyDisableSandbox=True),
        claude_asks(cwd, "PowerShell", command="pytest"),
        claude_asks(cwd, "mcp__box__run", command="pytest"),
        codex_runs(cwd, kind="writeStdin"),
        codex_runs(cwd, networkApprovalContext={"host": "h.test"}),
        codex_runs(f"{cwd}/out"),
        gemini_runs(cwd, "[in /]"),
        gemini_runs(cwd, "[in .] (/../..)]"),
        gemini_runs(cwd, f"[current working directory {cwd}] [background]"),
        opencode_runs(cwd, workdir=".."),
        opencode_runs(cwd, env={"PATH": "."}),
        opencode_runs(cwd, "allow_always"),
    ):
        assert judged(asked, cwd, allow_commands=ALLOW) is None, asked


@pytest.mark.parametrize("child", [["sleep", "60"], ["false"], ["echo", "{"], ["/missing"]])
def test_if_the_child_fails_no_rule_decides(cwd, monkeypatch, child):
    monkeypatch.setattr(requests, "CHILD", child)
    monkeypatch.setattr(requests, "TIME_LIMIT", Duration(0.05))
    assert judged(running("pytest"), cwd, allow_commands=ALLOW) is None


def test_the_daemon_does_not_load_the_grammar_and_patterns_load_no_library():
    program = f"""if True:
        import sys, {rules.__name__}
        assert not {{"msgspec", "trio"}} & set(sys.modules)
        import {requests.__name__}
        assert "tree_sitter" not in sys.modules"""
    assert subprocess.run([sys.executable, "-P", "-c", program]).returncode == 0


def test_edits_are_allowed_only_inside_the_directory_and_not_of_protected_files(cwd, tmp_path):
    def is_allowed(asked):
        protected = [".mcp.json", ".claude", ".qwen/.env"]
        ruling = judged(asked, cwd, allow_edits=True, protected=protected)
        assert ruling in (None, Ruling(True, "allow_edits"))
        return bool(ruling)

    def writes(path):
        whole_file = {"type": "diff", "path": path, "newText": "x"}
        return (
            claude_asks(cwd, "Write", file_path=path, content="x"),
            codex_edits(cwd, ("new", {"type": "add"}), (path, {"type": "add"})),
            codex_edits(cwd, ("old", {"type": "update", "move_path": path})),
            acp_asks(cwd, kind="edit", content=[whole_file]),
        )

    work = tmp_path / "work"
    (work / "old").write_text("x\n")
    (work / "binary").write_bytes(b"\xff")
    (work / "alias").symlink_to("sub")
    (work / "hooks").symlink_to(".git/hooks")
    (work / ".claude").symlink_to("settings")
    (tmp_path / "cached").touch()
    (tmp_path / "back").symlink_to(work / "old")
    os.link(tmp_path / "cached", work / "shared")
    for path in ("a", f"{cwd}/sub/new/a b", "alias/a", ".gitignore", ".qwen/notes"):
        assert all(map(is_allowed, writes(path))), path
    for path in (
        *("../a", f"{cwd}2/a", "out/a", "out/back", "out/../a", "~/a", " /a", "a\nb", "shared"),
        *(".git", "sub/.GIT/config", "hooks/a", ".mcp.json", ".claude/a", "settings/a"),
        *("sub/.claude/a", ".qwen/.env", "sub"),
    ):
        assert not any(map(is_allowed, writes(path))), path
    assert is_allowed(codex_edits(cwd, ("old", {"type": "delete"})))
    assert is_allowed(claude_asks(cwd, "Write", file_path="binary", content="x"))
    assert not is_allowed(codex_edits(cwd, ("a", {"type": "add"}), ("/gone", {"type": "update"})))
    assert not is_allowed(codex_edits(cwd, ("a", {"type": "add"}), grantRoot="/"))
    plain = writes("a")[0]
    assert judged(plain, cwd, allow_commands=ALLOW) is None
    for doubt in ({"is_cut": True}, {"leaves_sandbox": True}, {"files_digest": ""}):
        assert not is_allowed(replace(plain, description=replace(plain.description, **doubt)))


def test_a_pattern_that_cannot_mean_what_it_seems_to_is_refused():
    for pattern in (*ALLOW, *DENY, "./run 'a; b'", 'grep "a|b" *'):
        rules.check_pattern(pattern)
    for reason, patterns in {
        "program's whole name": ("", "*", "py*", "X=1 make"),
        "one command": ("a && b", "a | b", "a >b", "a $X"),
        "quotation mark": ("a 'b",),
        "one line": ("a\nb", "a" * 501),
    }.items():
        for pattern in patterns:
            with pytest.raises(ValueError, match=reason):
                rules.check_pattern(pattern)


def test_only_a_modest_pattern_is_suggested():
    suggested = {
        "pytest -q tests 2>&1": "pytest *",
        "/bin/bash -lc 'git status -s'": "git status *",
        "python -m pytest x": "python -m pytest *",
        "uv run ruff check": "uv run ruff *",
    }
    suggested |= dict.fromkeys(["git -C x log", "python -c x", "rm x", "sudo ls", "a; b"], "")
    suggested |= dict.fromkeys(["X=1 make", "uv run bash", "a 'b", ""], "")
    suggested |= dict.fromkeys(["git push origin main", "npm install a", "git reset a"], "")
    assert {command: rules.suggest(command) for command in suggested} == suggested
