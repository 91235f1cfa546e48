"""The people on a forge. `owner` and `dev` may write, `stranger` may not, and we are `bot`."""

import itertools
import os

import httpx2

from tests.support import gitea
from tests.support.fake_github import now
from tests.support.site import PATIENCE, eventually

LABEL = "longwatch"


class OnGitHub:
    type, token = "github", "bot-token"

    def __init__(self, hub):
        self.hub, self.url, self.repo = hub, hub.url, hub.repo
        self.clone_url = self.push_url = str(hub.bare)
        hub.git("init", "-q", "--bare", "-b", "main", hub.bare, at=hub.bare.parent)

    def open_issue(self, title, text="", by="dev"):
        return self.hub.new_issue(title, text, by)

    def edit(self, number, text, by):
        self.hub.change(number, body=text)

    def label(self, number, by="dev"):
        event = {"id": next(self.hub.ids), "event": "labeled", "created_at": now()}
        with self.hub.lock:
            event |= {"actor": {"login": by}, "label": {"name": LABEL}}
            self.hub.issues[number]["events"].append(event)
            self.hub.change(number, labels=[{"name": LABEL}])

    def unlabel(self, number):
        self.hub.change(number, labels=[])

    def close(self, number):
        self.hub.change(number, state="closed")

    def comment(self, number, text, by="dev"):
        self.hub.new_comment(number, text, by)

    def review(self, number, verdict, text="", lines=(), by="dev"):
        states = {"approve": "APPROVED", "reject": "CHANGES_REQUESTED", "comment": "COMMENTED"}
        with self.hub.lock:
            own, pull = {"user": {"login": by}}, self.hub.issues[number]
            review = own | {"id": next(self.hub.ids), "state": states[verdict], "body": text}
            pull["reviews"].append(review | {"commit_id": self.pull(number)["head"]})
            own["pull_request_review_id"] = review["id"]
            pull["lines"] += [own | {"path": p, "line": n, "body": said} for p, n, said in lines]
            self.hub.change(number)

    def report(self, commit, state, said="", name="ci"):
        status = {"context": name, "state": state, "description": said}
        self.hub.statuses.setdefault(commit, {})[name] = status

    def fail_a_job(self, commit, log):
        self.hub.logs[job := next(self.hub.ids)] = log
        run = {"id": job, "name": "tests", "status": "completed", "conclusion": "failure"}
        self.hub.runs[commit] = {"tests": run | {"app": {"slug": "github-actions"}}}

    def require_approvals(self):
        self.hub.mergeable_state = "blocked"

    def merge(self, number):
        self.hub.squash(number)

    def fork(self):
        """`bot` may then write only to its fork, whose name and address this returns."""
        self.hub.git(
            "clone", "-q", "--bare", self.hub.bare, bare := self.hub.bare.with_name("fork.git")
        )
        self.hub.forks["bot/app"] = bare
        self.hub.writers.remove("bot")
        return "bot/app", str(bare)

    def _pulls(self):
        with self.hub.lock:
            return self.hub.pulls()

    def pulls(self):
        return sorted(map(_plain, self._pulls()), key=lambda pull: pull["number"])

    def pull(self, number):
        return next(pull for pull in self.pulls() if pull["number"] == number)

    def comments(self, number):
        with self.hub.lock:
            return [comment["body"] for on, comment in self.hub.comments.values() if on == number]

    def is_open(self, number):
        return self.hub.issues[number]["state"] == "open"


class Users:
    """The accounts of one Gitea."""

    def __init__(self, url):
        self.url, self.tokens, self.names = url, {}, itertools.count(1)
        options = {"base_url": f"{url}/api/v1", "trust_env": False, "timeout": PATIENCE}
        self.http = httpx2.Client(**options, verify=False)
        for name in ("owner", "dev", "bot", "stranger"):
            user = {
                "username": name,
                "password": gitea.PASSWORD,
                "email": f"{name}@example.invalid",
            }
            self.http.post(
                "/admin/users",
                auth=("admin", gitea.PASSWORD),
                json=user | {"must_change_password": False},
            ).raise_for_status()
            scopes = ["write:repository", "write:issue", "read:user" if name == "bot" else "all"]
            made = self.http.post(
                f"/users/{name}/tokens",
                auth=(name, gitea.PASSWORD),
                json={"name": "t", "scopes": scopes},
            )
            self.tokens[name] = made.json()["sha1"]

    def call(self, by, method, path, /, **body):
        headers = {"Authorization": f"token {self.tokens[by]}"}
        answer = self.http.request(method, path, headers=headers, json=body or None)
        assert answer.is_success, (answer.status_code, answer.text)
        return answer.json() if answer.content else None


class OnGitea(OnGitHub):
    type = "gitea"

    def __init__(self, users, organisation=""):
        self.users, self.url, self.token = users, users.url, users.tokens["bot"]
        name = f"app{next(users.names)}"
        self.repo = f"{organisation or 'owner'}/{name}"
        if organisation:
            users.call("owner", "POST", "/orgs", username=organisation)
        users.call(
            "owner",
            "POST",
            f"/orgs/{organisation}/repos" if organisation else "/user/repos",
            name=name,
            default_branch="main",
        )
        for who in ("dev", "bot"):
            self.call("owner", "PUT", f"collaborators/{who}", permission="write")
        self._label = self.call("dev", "POST", "labels", name=LABEL, color="#ffffff")["id"]
        self.clone_url = f"{self.url}/{self.repo}.git"
        self.push_url = self.clone_url.replace("://", f"://dev:{users.tokens['dev']}@")

    def call(self, by, method, route, /, **body):
        return self.users.call(by, method, f"/repos/{self.repo}/{route}".rstrip("/"), **body)

    def open_issue(self, title, text="", by="dev"):
        return self.call(by, "POST", "issues", title=title, body=text)["number"]

    def edit(self, number, text, by):
        self.call(by, "PATCH", f"issues/{number}", body=text)

    def label(self, number, by="dev"):
        if by == "stranger":  # As by a template, or in a role that may only triage.
            self.call("owner", "PUT", "collaborators/stranger", permission="write")
        self.call(by, "POST", f"issues/{number}/labels", labels=[self._label])
        if by == "stranger":
            self.call("owner", "DELETE", "collaborators/stranger")

    def unlabel(self, number):
        self.call("dev", "DELETE", f"issues/{number}/labels/{self._label}")

    def close(self, number):
        self.call("dev", "PATCH", f"issues/{number}", state="closed")

    def comment(self, number, text, by="dev"):
        self.call(by, "POST", f"issues/{number}/comments", body=text)

    def review(self, number, verdict, text="", lines=(), by="dev"):
        event = {"approve": "APPROVED", "reject": "REQUEST_CHANGES", "comment": "COMMENT"}[verdict]
        comments = [{"path": path, "new_position": n, "body": said} for path, n, said in lines]
        review = {"event": event, "body": text, "comments": comments}
        self.call(
            by, "POST", f"pulls/{number}/reviews", **review, commit_id=self.pull(number)["head"]
        )

    def report(self, commit, state, said="", name="ci"):
        self.call("dev", "POST", f"statuses/{commit}", state=state, context=name, description=said)

    def fail_a_job(self, commit, log):
        """This plays a runner of Gitea Actions, for the workflow that the commit has."""
        token = self.call("owner", "POST", "actions/runners/registration-token")["token"]
        who = {}

        def tell(method, **body):
            address = f"{self.url}/api/actions/runner.v1.RunnerService/{method}"
            return self.users.http.post(address, json=body, headers=who).raise_for_status().json()

        runner = tell(
            "Register", name=os.urandom(4).hex(), token=token, labels=["any"], version="1"
        )["runner"]
        who |= {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        task = eventually(lambda: tell("FetchTask").get("task"))
        assert task["context"]["sha"] == commit
        rows = [{"time": now(), "content": line} for line in log.splitlines()]
        tell("UpdateLog", taskId=task["id"], index=0, rows=rows, noMore=True)
        tell("UpdateTask", state={"id": task["id"], "result": "RESULT_FAILURE", "stoppedAt": now()})
        eventually(
            lambda: self.call("dev", "GET", f"commits/{commit}/status")["state"] == "failure"
        )

    def require_approvals(self):
        self.call("owner", "POST", "branch_protections", rule_name="main", required_approvals=2)

    def merge(self, number):
        path, token = f"/repos/{self.repo}/pulls/{number}/merge", self.users.tokens["dev"]
        options = {"json": {"Do": "squash"}, "headers": {"Authorization": f"token {token}"}}
        eventually(lambda: self.users.http.post(path, **options).is_success, "Gitea's own check")

    def fork(self):
        made = self.call("bot", "POST", "forks", name=self.repo.partition("/")[2])
        self.call("owner", "DELETE", "collaborators/bot")
        return made["full_name"], made["clone_url"]

    def _pulls(self):
        pages = (
            self.call("dev", "GET", f"pulls?state=all&limit=50&page={n}")
            for n in itertools.count(1)
        )
        return [pull for page in itertools.takewhile(bool, pages) for pull in page]

    def comments(self, number):
        return [each["body"] for each in self.call("dev", "GET", f"issues/{number}/comments")]

    def is_open(self, number):
        return self.call("dev", "GET", f"issues/{number}")["state"] == "open"


def _plain(pull):
    facts = {key: pull[key] for key in ("number", "title", "body", "draft")}
    facts |= {"state": "merged" if pull["merged_at"] else pull["state"]}
    return facts | {
        "head": pull["head"]["sha"],
        "branch": pull["head"]["ref"],
        "base": pull["base"]["ref"],
    }


def connect(site, git, world, **forge):
    """Makes the site's checkout a clone, and a project whose forge is polled often."""
    git("remote", "add", "origin", world.clone_url)
    git("push", "-q", world.push_url, "main"), git("fetch", "-q")
    if world.type == "gitea":  # It has no pull requests until it has taken in the first push.
        eventually(lambda: not world.call("dev", "GET", "")["empty"])
    (token := site.root / "forge-token").write_text(f"{world.token}\r\n")
    token.chmod(0o600)
    forge = {"type": world.type, "token_file": str(token), "poll_interval": "0.2s"} | forge
    if world.type == "github":  # Its remote is a path.
        forge = {"url": world.url, "repo": world.repo} | forge
    project = {"cwd": "work", "worktree": True, "approvals": "allow", "check": "! ls red"}
    return site.configure(projects={"app": project | {"forge": forge}})


def push_as_dev(site, git, world, branch, files, *, onto=None):
    """With `onto`, the branch is rebased on that first. It returns the new commit."""
    clone = site.root / f"clone-{os.urandom(4).hex()}"
    git("clone", "-q", "-b", branch, world.push_url, clone)
    if onto:
        git("rebase", "-q", f"origin/{onto}", cwd=clone)
    for name, text in files.items():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_text(text)
    git("add", "-A", cwd=clone), git("commit", "-qm", "by dev", "--allow-empty", cwd=clone)
    git("push", "-q", *["--force"] * bool(onto), cwd=clone)
    return git("rev-parse", "HEAD", cwd=clone).strip()
