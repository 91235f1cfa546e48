"""Reviewers that are scripts, and an MCP client."""

import contextlib
import json
import shlex

import mcp

from tests.support.site import LONGWATCH, QUICK

FINDING = {"file": "bad", "line": 1, "severity": "major", "message": "Remove it."}
APPROVAL = {"summary": "Fine.", "findings": [], "verdict": "approve"}
REJECTION = {"summary": "Not yet.", "findings": [FINDING], "verdict": "request_changes"}


def says(value):
    return f"printf %s {shlex.quote(json.dumps(value))}"


# It objects to a file that is called `bad`.
JUDGE = f"if [ -e bad ]; then {says(REJECTION)}; else {says(APPROVAL)}; fi"


def reviewer(site, command=JUDGE, name="judge", **settings):
    env = {"QUICK_LOG": str(site.root / "reviews.log"), "QUICK_ALWAYS": command}
    return site.provider(name, type="claude", command=QUICK, env=env, **settings)


def held_back(site, command=JUDGE):
    """A reviewer that answers once the returned file exists."""
    reviewer(site, f"until [ -e {site.root}/go ]; do sleep 0.02; done; {command}")
    return site.root / "go"


def reviewers_asked(site):
    """The session of each prompt that a reviewer has begun."""
    path = site.root / "reviews.log"
    return [json.loads(line)[0] for line in path.read_text().splitlines()] if path.exists() else []


def verdicts(site, session):
    return [each["verdict"] for each in site.get(f"/sessions/{session}/reviews")["reviews"]][::-1]


class Tools:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async def refusal(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.content
        return result.content[0].text


@contextlib.asynccontextmanager
async def tools_of(site, *flags):
    """The SDK adds a few of our variables to those that it is given, so `env` drops them."""
    variables = [f"{name}={value}" for name, value in site.env.items()]
    arguments = ["-i", *variables, LONGWATCH, "mcp", *flags]
    server = mcp.StdioServerParameters(command=str(site.bin / "env"), args=arguments, cwd=site.work)
    async with mcp.Client(server) as client:
        yield Tools(client)
