"""Why a turn failed, and how much of an account's limits is used."""

import json

import msgspec
import pytest

from longwatch.parsers import (
    AcpParser,
    AgentError,
    AgentWarning,
    Checkpoint,
    ClaudeParser,
    CodexParser,
    Thinking,
    Window,
)
from tests.parsers.acp.recorded import begin, started, update
from tests.parsers.claude.lines import assistant, feed, only, system
from tests.parsers.codex.lines import BEGIN, notice, set_up

RESET = 1_800_000_000
REJECTED = {"status": "rejected", "resetsAt": RESET, "rateLimitType": "five_hour"}
UNPAID = "You exceeded your current quota, please check your plan and billing details."


def stored(checkpoint):
    return msgspec.json.decode(msgspec.json.encode(checkpoint), type=Checkpoint)


def test_an_error_equals_one_that_was_built_with_no_cause():
    limit = AgentError("no", cause="usage_limit", resets_at=RESET)
    assert limit == AgentError("no") != AgentError("no", "start")
    assert hash(limit) == hash(AgentError("no"))
    assert AgentError("no", "login").cause == "login"


def claude_fails(text, kind, *earlier, params=None, **result):
    said = [assistant(text, error=kind, api_error_params=params)] if kind else []
    ending = {"type": "result", "is_error": True, "result": text, **result}
    *events, error = feed(ClaudeParser(), system("init"), *earlier, *said, ending)
    assert events == only(AgentWarning, events)  # Nothing suggests that the model had begun.
    return error


@pytest.mark.parametrize(
    ("text", "kind", "result", "cause"),
    [
        ("Request rejected (429)", "rate_limit", {"api_error_status": 429}, "usage_limit"),
        ("Extra usage is required for 1M context", "rate_limit", {}, "other"),
        ("Credit balance is too low", "billing_error", {"api_error_status": 400}, "other"),
        ("Repeated 529 Overloaded errors", "server_error", {"api_error_status": 529}, "outage"),
        ("Refused", "server_error", {"api_error": "connection_failed"}, "outage"),
        ("Too long", "invalid_request", {"terminal_reason": "prompt_too_long"}, "context_full"),
        ("No field `rate_limit`", "invalid_request", {"api_error_status": 400}, "other"),
        ("I fixed the rate limit.", None, {}, "other"),
    ],
)
def test_claudes_causes(text, kind, result, cause):
    error = claude_fails(text, kind, **result)
    assert (error.cause, error.resets_at) == (cause, None)


def test_claude_gives_the_reset_in_either_of_two_lines():
    event = {"type": "rate_limit_event", "rate_limit_info": REJECTED}
    for error in (
        claude_fails("You've hit your limit", "rate_limit", event),
        claude_fails("You're out of credits", "rate_limit", params={"rate_limit_info": REJECTED}),
    ):
        assert (error.cause, error.resets_at) == ("usage_limit", RESET)
        assert error.message.startswith("claude has reached a usage limit: You")


def test_claudes_windows_outlast_a_checkpoint_and_a_report_that_leaves_one_out():
    told = {
        "five_hour": {"utilization": 0.07},
        "seven_day_opus": {"utilization": 0, "resetsAt": RESET * 1000},
        "odd": {"utilization": "half"},
    }
    parser = ClaudeParser()
    feed(parser, {"type": "rate_limit_event", "rate_limit_info": {"unifiedWindows": told}})
    assert parser.windows == (Window("5 hours", 7), Window("7 days (opus)", 0))
    parser = ClaudeParser(checkpoint=stored(parser.checkpoint()))
    feed(parser, {"type": "rate_limit_event", "rate_limit_info": REJECTED})
    assert parser.windows == (Window("5 hours", 100, RESET), Window("7 days (opus)", 0))


def codex_fails(parser, message, info, *earlier):
    turn = {"status": "failed", "error": {"message": message, "codexErrorInfo": info}}
    return feed(parser, BEGIN, *earlier, notice("turn/completed", turn=turn))[-1]


@pytest.mark.parametrize(
    ("message", "info", "cause"),
    [
        ("You've hit your usage limit. Purchase more credits", "usageLimitExceeded", "usage_limit"),
        ("Quota exceeded. Check your plan and billing details.", "usageLimitExceeded", "other"),
        ("Your workspace is out of credits.", "usageLimitExceeded", "other"),
        ("retry limit", {"responseTooManyFailedAttempts": {"httpStatusCode": 429}}, "usage_limit"),
        ("unexpected status", {"httpConnectionFailed": {"httpStatusCode": 529}}, "outage"),
        ("unexpected status", {"httpConnectionFailed": {"httpStatusCode": 404}}, "other"),
        ("error sending request", {"httpConnectionFailed": {"httpStatusCode": None}}, "outage"),
        ("high demand", "internalServerError", "outage"),
        ("stream disconnected before completion", "other", "outage"),
        ("Codex ran out of room", "contextWindowExceeded", "context_full"),
        ("The quota of this session is spent", "sessionBudgetExceeded", "other"),
    ],
)
def test_codexs_causes(message, info, cause):
    assert codex_fails(set_up(), message, info).cause == cause


@pytest.mark.parametrize(("weekly", "resets_at"), [(40, RESET), (100, RESET + 9)])
def test_codex_resets_with_the_last_window_that_is_full(weekly, resets_at):
    limits = {
        "primary": {"usedPercent": 100, "windowDurationMins": 300, "resetsAt": RESET},
        "secondary": {"usedPercent": weekly, "windowDurationMins": 10080, "resetsAt": RESET + 9},
    }
    told = [notice("account/rateLimits/updated", rateLimits=one) for one in (limits, {})]
    parser = set_up()
    assert codex_fails(parser, "no", "usageLimitExceeded", *told).resets_at == resets_at
    parser = CodexParser(checkpoint=stored(parser.checkpoint()))
    assert parser.windows == (Window("5 hours", 100, RESET), Window("7 days", weekly, RESET + 9))
    assert codex_fails(parser, "no", "usageLimitExceeded").resets_at is None  # It may be stale.


@pytest.mark.parametrize(
    ("code", "message", "cause"),
    [
        (429, "You have exhausted your daily quota on this model.", "usage_limit"),
        (429, f"{UNPAID} Quota exceeded for metric: requests", "usage_limit"),
        (529, "Busy", "outage"),
        (500, '{"error": {"message": "Sorry"}}', "outage"),
        (500, "exception TypeError: fetch failed sending request", "outage"),
        (500, "Cannot read properties of undefined", "other"),
        (400, "The input token count (9) exceeds the maximum number of tokens", "context_full"),
        (-32603, "Internal error: Rate limit reached", "usage_limit"),
        (-32603, f"Internal error: {UNPAID}", "other"),
        (-32603, "Internal error: Cannot connect to API: ECONNREFUSED", "outage"),
        (-32603, "Internal error: max_tokens must be at least 512", "other"),
        (-32603, "Internal error", "other"),
    ],
)
def test_an_acp_agents_causes(code, message, cause):
    reply = {"id": "prompt:m0:", "error": {"code": code, "message": message}}
    assert feed(started(), *begin(), reply)[-1].cause == cause


@pytest.mark.parametrize(
    ("name", "reply", "cause"),
    [
        ("gemini-cli", {"result": {"stopReason": "max_tokens"}}, "context_full"),
        ("any", {"result": {"stopReason": "max_tokens"}}, "other"),
        ("OpenCode", {"error": {"data": {"errorName": "ContextOverflowError"}}}, "context_full"),
    ],
)
def test_an_acp_agents_own_sign_of_a_full_context(name, reply, cause):
    assert feed(started(name), *begin(), {"id": "prompt:m0:", **reply})[-1].cause == cause


def test_geminis_notice_of_a_retry_is_no_thought():
    text = "[Retry 1/10] fetch failed. Retrying in 5s..."
    thought = update("agent_thought_chunk", content={"type": "text", "text": text})
    ending = {"id": "prompt:m0:", "error": {"code": 503}}
    assert feed(started("gemini-cli"), *begin(), thought, ending)[1:-1] == [AgentWarning(text)]
    assert feed(started(), *begin(), thought, ending)[1:-1] == [Thinking(text)]


def logged(said, session="s", small="false", message="stream error"):
    return (
        f'timestamp=2027-01-01T08:05:18.171Z level=ERROR run=3ad3341c message="{message}" '
        f"providerID=p modelID=m session.id={session} small={small} agent=build mode=primary "
        f"error.error={json.dumps(f'AI_APICallError: {said}')}\n"
    )


def test_opencodes_log_tells_of_a_limit():
    parser = AcpParser(checkpoint=stored(started("OpenCode").checkpoint()))
    text = "Error handling request {\n" + logged('Rate limit of "free" exceeded. small=true')
    error = parser.trouble_in(text)
    assert parser.reports_on_stderr and error.cause == "usage_limit"
    assert error.message.endswith('a usage limit: Rate limit of "free" exceeded. small=true')
    assert not started().reports_on_stderr and started().trouble_in(text) is None

    of_a_sub_agent = logged("The usage limit has been reached.", session="child")
    assert parser.trouble_in(of_a_sub_agent) is None
    parser.model = "p/m"
    assert parser.trouble_in(of_a_sub_agent).cause == "usage_limit"


@pytest.mark.parametrize(
    "line",
    [
        logged("The usage limit has been reached.", small="true"),
        logged("The usage limit has been reached.", message="MCP server failed"),
        logged("Rate limit reached. Please try again in 1.2s."),
        logged("This would exceed the rate limit of 30,000 input tokens per minute."),
        logged("Overloaded"),
        logged(UNPAID),
    ],
    ids=["title", "server", "seconds", "per-minute", "hiccup", "unpaid"],
)
def test_the_rest_of_opencodes_log_is_left_to_it(line):
    assert started("OpenCode").trouble_in(line) is None
