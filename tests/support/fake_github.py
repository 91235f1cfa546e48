"""A stand-in for one repository on GitHub, whose branches are those of a real bare repository.

Each request and each answer is held to GitHub's own OpenAPI description, and what breaks that is
kept in `faults`. The description says nothing of behaviour, so that follows GitHub's docs.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import re
import subprocess
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.places import PROJECT

DESCRIPTION = PROJECT / ".tools/github/api.github.com.json"
REPO = "/repos/{owner}/{repo}"
ROUTES = {}


def route(method, path):
    def register(function):
        ROUTES[method, path] = function, re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path))
        return function

    return register


@functools.cache
def description():
    return json.loads(DESCRIPTION.read_bytes())


def resolved(part):
    while "$ref" in part:
        part = functools.reduce(dict.get, part["$ref"].split("/")[1:], description())
    return part


def filled(schema, given):
    """What is given, with the plainest value for all else that the schema requires."""
    schema = resolved(schema)
    if given is None and schema.get("nullable") and "type" in schema:
        return None
    if choices := schema.get("oneOf") or schema.get("anyOf"):
        kinds = (each for each in choices if resolved(each).get("type") == "object")
        return filled(next(kinds, choices[0]) if isinstance(given, dict) else choices[0], given)
    if schema.get("type") == "array":
        return [filled(schema["items"], each) for each in given or ()]
    if "properties" in schema:
        given, known = given or {}, schema["properties"]
        names = {*schema.get("required", ()), *given}
        return {name: filled(known[name], given.get(name)) for name in names}
    plainest = {"string": "", "integer": 0, "number": 0, "boolean": False, "object": {}}
    return schema.get("enum", [plainest.get(schema.get("type"))])[0] if given is None else given


def validate(schema, value):
    from openapi_schema_validator import OAS30Validator

    OAS30Validator(schema | {"components": description()["components"]}).validate(value)


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class RefusedError(Exception):
    """Its arguments are the status, the message and any headers."""


class Hub:
    """`tokens` has each token's user. `trouble` may raise `RefusedError` for any request."""

    def __init__(self, bare, url, *, is_strict):
        self.bare, self.url, self.is_strict, self.repo = bare, url, is_strict, "owner/app"
        self.git_environment = {"PATH": os.defpath}
        self.tokens, self.writers = {"bot-token": "bot"}, {"owner", "dev", "bot"}
        self.forks, self.issues, self.comments = {}, {}, {}
        self.statuses, self.runs, self.logs = {}, {}, {}
        self.mergeable_state, self.headers = "clean", {}
        self.trouble = lambda method, path: None
        self.requests, self.faults = [], []
        self.lock, self.ids = threading.RLock(), itertools.count(1000)

    def git(self, *arguments, at=None):
        who = {
            f"GIT_{role}_{key}": "github"
            for role in ("AUTHOR", "COMMITTER")
            for key in ("NAME", "EMAIL")
        }
        command = ["git", "-c", "safe.directory=*", "-C", at or self.bare, *arguments]
        return subprocess.run(
            command, env=self.git_environment | who, capture_output=True, text=True
        ).stdout.strip()

    def tips(self, repo=None):
        listing = self.git(
            "for-each-ref",
            "--format=%(refname:lstrip=2) %(objectname)",
            "refs/heads",
            at=self.forks.get(repo),
        )
        return dict(map(str.split, listing.splitlines()))

    # What people do

    def new_issue(self, title, body, by, **more):
        with self.lock:
            number = len(self.issues) + 1
            self.issues[number] = more | {
                "number": number,
                "title": title,
                "body": body,
                "user": {"login": by},
                "state": "open",
                "labels": [],
                "events": [],
                "reviews": [],
                "lines": [],
                "updated_at": now(),
            }
        return number

    def change(self, number, **fields):
        with self.lock:
            self.issues[number] |= fields | {"updated_at": now()}

    def new_comment(self, number, body, by):
        with self.lock:
            comment = {
                "id": next(self.ids),
                "body": body,
                "user": {"login": by},
                "created_at": now(),
            }
            self.comments[comment["id"]] = number, comment
            self.change(number)
        return comment

    def squash(self, number):
        with self.lock:
            pull = self.pulls([number])[0]
            base, head = pull["base"]["ref"], pull["head"]["sha"]
            if fork := self.forks.get(pull["head"]["repo"]["full_name"]):
                self.git("fetch", "-q", fork, pull["head"]["ref"])
            tree = self.git("merge-tree", "--write-tree", base, head)
            if "\n" in tree:
                raise RefusedError(405, "Pull Request is not mergeable")
            commit = self.git("commit-tree", "-p", base, "-m", pull["title"], tree)
            self.git("update-ref", f"refs/heads/{base}", commit)
            self.git("update-ref", f"refs/pull/{number}/head", head)
            self.change(number, state="closed", merged_at=now(), merge_commit_sha=commit)
            for closed in re.findall(r"(?i)closes #(\d+)", pull["body"]):
                self.change(int(closed), state="closed")
        return commit

    # What it shows

    def pulls(self, numbers=None):
        tips, found = functools.cache(self.tips), []
        for each in (self.issues[number] for number in numbers or self.issues):
            if head := each.get("head"):
                tip = each["state"] == "open" and tips(head["repo"]["full_name"]).get(head["ref"])
                if tip and tip != head["sha"]:
                    self.change(each["number"], head=head | {"sha": tip})
                keys = ("number", "title", "body", "state", "updated_at", "head", "base", "draft")
                shown = {key: each.get(key) for key in (*keys, "merged_at", "merge_commit_sha")}
                found.append(shown | {"html_url": f"{self.url}/{self.repo}/pull/{each['number']}"})
        return found

    def issue(self, number):
        if not (found := self.issues.get(int(number))):
            raise RefusedError(404, "Not Found")
        keys = ("number", "title", "body", "user", "state", "labels", "updated_at")
        return {key: found[key] for key in keys} | ({"pull_request": {}} if "head" in found else {})


@route("GET", "/user")
def _(hub, user):
    return {"login": user, "user_view_type": "private"}


@route("GET", REPO)
def _(hub, user):
    rights = {"admin": False, "pull": True, "push": user in hub.writers}
    return {"default_branch": "main", "permissions": rights, "allow_squash_merge": True}


@route("GET", REPO + "/collaborators/{username}/permission")
def _(hub, user, username):
    if user not in hub.writers:
        raise RefusedError(403, "Must have push access to view collaborator permission.")
    return {"permission": "write" if username in hub.writers else "read"}


@route("GET", REPO + "/issues")
def _(hub, user, state, labels):
    found = (hub.issue(number) for number in reversed(hub.issues))
    return [each for each in found if each["state"] == state and {"name": labels} in each["labels"]]


@route("GET", REPO + "/issues/{issue_number}")
def _(hub, user, issue_number):
    return hub.issue(issue_number)


@route("GET", REPO + "/issues/{issue_number}/events")
def _(hub, user, issue_number):
    return hub.issues[int(issue_number)]["events"]


@route("GET", REPO + "/issues/{issue_number}/comments")
def _(hub, user, issue_number):
    return [comment for number, comment in hub.comments.values() if number == int(issue_number)]


@route("POST", REPO + "/issues/{issue_number}/comments")
def _(hub, user, issue_number, body):
    return hub.new_comment(int(issue_number), body, user)


@route("PATCH", REPO + "/issues/comments/{comment_id}")
def _(hub, user, comment_id, body):
    if int(comment_id) not in hub.comments:
        raise RefusedError(404, "Not Found")
    (comment := hub.comments[int(comment_id)][1])["body"] = body
    return comment


@route("DELETE", REPO + "/issues/comments/{comment_id}")
def _(hub, user, comment_id):
    hub.comments.pop(int(comment_id), None)


@route("GET", REPO + "/pulls")
def _(hub, user, state, head=None, sort=None, direction=None):
    def head_of(pull):
        return f"{pull['head']['repo']['full_name'].partition('/')[0]}:{pull['head']['ref']}"

    found = (each for each in hub.pulls() if state in ("all", each["state"]))
    wanted = (each for each in found if head in (None, head_of(each)))
    return sorted(wanted, key=lambda each: each["updated_at" if sort else "number"], reverse=True)


@route("POST", REPO + "/pulls")
def _(hub, user, head, base, title, body, draft, head_repo=None):
    repo, branch = head_repo or hub.repo, head.rpartition(":")[2]
    side = {"ref": branch, "sha": hub.tips(repo).get(branch), "repo": {"full_name": repo}}
    if not side["sha"] or any(p["head"] == side and p["state"] == "open" for p in hub.pulls()):
        raise RefusedError(422, "Validation Failed")
    number = hub.new_issue(title, body, user, head=side, base={"ref": base, "sha": ""}, draft=draft)
    return hub.pulls([number])[0]


@route("GET", REPO + "/pulls/{pull_number}")
def _(hub, user, pull_number):
    return hub.pulls([int(pull_number)])[0] | {"mergeable_state": hub.mergeable_state}


@route("PUT", REPO + "/pulls/{pull_number}/merge")
def _(hub, user, pull_number, sha, merge_method):
    """As for an admin, whom no protection stops."""
    if hub.pulls([int(pull_number)])[0]["head"]["sha"] != sha:
        raise RefusedError(409, "Head branch was modified. Review and try the merge again.")
    return {"sha": hub.squash(int(pull_number)), "merged": True}


@route("GET", REPO + "/pulls/{pull_number}/reviews")
def _(hub, user, pull_number):
    return hub.issues[int(pull_number)]["reviews"]


@route("GET", REPO + "/pulls/{pull_number}/comments")
def _(hub, user, pull_number):
    return hub.issues[int(pull_number)]["lines"]


@route("GET", REPO + "/commits/{ref}/status")
def _(hub, user, ref):
    return {"state": "pending", "statuses": [*hub.statuses.get(ref, {}).values()]}


@route("GET", REPO + "/commits/{ref}/check-runs")
def _(hub, user, ref):
    return {"check_runs": [*hub.runs.get(ref, {}).values()]}


@route("GET", REPO + "/branches/{branch}")
def _(hub, user, branch):
    if branch not in hub.tips():
        raise RefusedError(404, "Branch not found")
    return {"commit": {"sha": hub.tips()[branch]}}


@route("GET", REPO + "/actions/jobs/{job_id}/logs")
def _(hub, user, job_id):
    """GitHub's logs are on another host, as this name is to a client."""
    raise RefusedError(302, "", {"Location": f"http://localhost:{hub.server_port}/logs/{job_id}"})


class Request:
    def __init__(self, hub, method, target, headers, data):
        self.hub, self.method, self.target = hub, method, target
        self.headers, self.data = headers, data

    def answer(self):
        """It returns the status, the body and the headers."""
        hub, address = self.hub, urlsplit(self.target)
        path = address.path.removeprefix("/api/v3")
        try:
            if path.startswith("/logs/"):
                assert not self.headers.get("Authorization"), "the token went to another host"
                return 200, hub.logs[int(path[6:])].encode(), {}
            hub.trouble(self.method, path)
            with hub.lock:
                status, value, headers = self._answer(path, dict(parse_qsl(address.query)))
                body = b"" if value is None else json.dumps(value, sort_keys=True).encode()
            if self.method == "GET":
                headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()}"'
                if self.headers.get("If-None-Match") == headers["ETag"]:
                    status, body = 304, b""
        except RefusedError as error:
            status, message, headers = (*error.args, {})[:3]
            body = json.dumps({"message": message}).encode()
        except Exception as error:
            hub.faults.append(f"{self.method} {self.target}: {str(error)[:500]!r}")
            status, body, headers = 500, b"", {}
        hub.requests.append((self.method, path, status))
        return status, body, hub.headers | headers

    def _answer(self, path, query):
        hub, data = self.hub, self.data
        if not (user := hub.tokens.get((self.headers.get("Authorization") or " ").split(" ")[1])):
            raise RefusedError(401, "Bad credentials")
        template, function, found = next(
            (template, function, found)
            for (method, template), (function, pattern) in ROUTES.items()
            if method == self.method and (found := pattern.fullmatch(path))
        )
        named = {key: unquote(value) for key, value in found.groupdict().items()}
        if template != "/user" and f"{named.pop('owner')}/{named.pop('repo')}" != hub.repo:
            raise RefusedError(404, "Not Found")
        operation = description()["paths"][template][self.method.lower()] if hub.is_strict else {}
        body = json.loads(data or "{}")
        if operation:
            self._check_request(operation, query, body)
        size, page = int(query.pop("per_page", 30)), int(query.pop("page", 1))
        value, headers = function(hub, user, **named, **query, **body), {}
        for holder, key in _lists_in(value := {"all": value}):
            if len(holder[key]) > page * size:
                headers["Link"] = f'<{hub.url}{self.target}&page={page + 1}>; rel="next"'
            holder[key] = holder[key][(page - 1) * size : page * size]
        status, value = {"POST": 201, "DELETE": 204}.get(self.method, 200), value["all"]
        if operation and value is not None:
            schema = resolved(operation["responses"][str(status)])["content"]["application/json"]
            validate(schema["schema"], value := filled(schema["schema"], value))
        return status, value, headers

    def _check_request(self, operation, query, body):
        parameters = map(resolved, operation.get("parameters", ()))
        known = {each["name"]: each["schema"] for each in parameters if each["in"] == "query"}
        for name, value in query.items():
            validate(known[name], int(value) if known[name].get("type") == "integer" else value)
        if body:
            schema = resolved(operation["requestBody"]["content"]["application/json"]["schema"])
            assert body.keys() <= schema["properties"].keys(), body
            validate(schema, body)


class FakeGitHub(Hub, ThreadingHTTPServer):
    """A hub that is served on loopback."""

    def __init__(self, bare, *, is_strict=True):
        ThreadingHTTPServer.__init__(self, ("127.0.0.1", 0), Handler)
        super().__init__(bare, f"http://127.0.0.1:{self.server_port}", is_strict=is_strict)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)
        assert self.faults == [], self.faults

    def handle_error(self, request, address):
        pass  # The tests kill its clients on purpose.


class Handler(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def log_message(self, *_):
        pass

    def do_GET(self):
        size = int(self.headers["Content-Length"] or 0)
        if len(data := self.rfile.read(size)) < size:
            return
        request = Request(self.server, self.command, self.path, self.headers, data)
        status, body, headers = request.answer()
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Length": str(len(body)), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET


def _lists_in(wrapped):
    """The list that has pages is the answer itself, or one of its fields."""
    if isinstance(value := wrapped["all"], list):
        return [(wrapped, "all")]
    return [(value, key) for key in ("statuses", "check_runs") if key in (value or ())]
