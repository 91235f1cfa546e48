"""A strict stand-in for Slack on loopback: its Web API over HTTP, and Socket Mode over WebSocket.

It enforces the documented sizes, rate limits, paging and retries, and checks each request against
the signatures and Block Kit validators of Slack's own SDK. What a well-behaved app would never do
is listed in `violations`. It can also drop links, go silent, and accept a post but lose the reply,
and `fail` makes any method answer with any error.
"""

import contextlib
import inspect
import itertools
import json
import math
import re
import socket
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import wsproto
from slack_sdk import WebClient
from slack_sdk.models.blocks import Block
from wsproto import events

from longwatch.supervisor.slack.setup import SCOPES
from tests.support.site import eventually
from tests.support.slack_codes import DOCUMENTED

BOT_TOKEN, APP_TOKEN = "xoxb-not-real", "xapp-not-real"
TEAM, BOT, BOT_ID = "T1", "UBOT", "B1"
MEMBER, OTHER_MEMBER, OUTSIDER = "U1", "U2", "U9"
PAGE = 7  # a page may be shorter than was asked for
RETRY_DELAYS = (3, 5, 10)  # Slack's are at once after 3 s, then 1 and 5 minutes
PER_MINUTE = {"chat.postMessage": 300, "chat.postEphemeral": 100, "users.info": 100}
NEEDS = {
    "chat": "chat:write",
    "conversations": "channels:history",
    "reactions": "reactions:write",
    "users.info": "users:read",
    "users.conversations": "channels:read",
    "files.info": "files:read",
    "files": "files:write",
    "agents": "assistant:write",
}
LIVE_MENTION = re.compile(r"<(@[UW]|!(here|channel|everyone|subteam))|@(here|channel|everyone)\b")


class Refusal(Exception):
    pass


@dataclass
class Fault:
    method: str
    code: str
    times: float
    matches: Callable[[dict], object]
    hits: int = 0

    def lift(self):
        self.times = 0


class Link:
    def __init__(self, connection, protocol):
        self.connection, self.protocol = connection, protocol
        self.silent = False
        self._lock = threading.Lock()

    def send(self, event):
        with self._lock, contextlib.suppress(OSError, wsproto.utilities.LocalProtocolError):
            if not self.silent:
                self.connection.sendall(self.protocol.send(event))

    def send_json(self, frame):
        self.send(events.TextMessage(json.dumps(frame)))

    def drop(self):
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class FakeSlack(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.RLock()
        self.messages = defaultdict(list)  # by channel
        self.calls, self.violations, self.links = [], [], []
        self.unacknowledged = {}
        self.scopes, self.archived, self.files = set(SCOPES), set(), {}
        self.has_agent_features, self.is_down, self.markdown_limit = True, False, 12_000
        self.before, self.after = None, None  # hooks on a call; if one is true, there is no reply
        self.faults, self.described, self.uploads = [], {}, {}
        self.socket_url, self.upload_url = f"ws://127.0.0.1:{self.server_port}", self.url
        self.left = set()  # the channels that the bot is no longer listed in
        self.share_delay = 0  # Slack shares a file some time after it has said that it will
        self.limited_until, self.rate_limited = {}, 0
        self._recent = defaultdict(deque)
        self._numbers, self._last_ts, self._closed = itertools.count(1), 0, threading.Event()
        for target in (self.serve_forever, self._retry):
            threading.Thread(target=target, daemon=True).start()

    def close(self):
        self._closed.set()
        self.drop_links()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):
            self.violations.append(repr(sys.exception()))

    def fail(self, method, code, *, times=math.inf, matches=lambda arguments: True):
        """Answer matching calls with this error, and do not act on them."""
        self.faults.append(fault := Fault(method, code, times, matches))
        return fault

    # What people do

    def say(self, text, thread=None, *, user=MEMBER, channel="C1", deliver=True, **fields):
        with self.lock:
            message = self._store(channel, thread, user=user, text=text, **fields)
        if deliver:
            self.announce(channel, message)
        return message["ts"]

    def mention(self, text, thread=None, **options):
        return self.say(f"<@{BOT}> {text}", thread, **options)

    def announce(self, channel, message):
        self.send_event({**message, "channel": channel})
        if f"<@{BOT}>" in message.get("text", "") and not channel.startswith("D"):
            self.send_event({**message, "channel": channel, "type": "app_mention"})

    def send_event(self, event):
        payload = {"type": "event_callback", "team_id": TEAM, "event": event}
        self._send("events_api", payload | {"event_id": f"Ev{next(self._numbers)}"}, retry=True)

    def click(self, message, label, *, user=MEMBER, channel="C1", ticks=()):
        """Tick the checkboxes that have these labels, one by one, and then press a button."""
        rows = [block for block in message["blocks"] if block["type"] == "actions"]
        elements = [(row.get("block_id"), item) for row in rows for item in row["elements"]]
        values = defaultdict(dict)

        def send(action):
            payload = {
                "type": "block_actions",
                "user": {"id": user},
                "channel": {"id": channel},
                "container": {"message_ts": message["ts"]},
                "state": {"values": values},
                "actions": [action],
            }
            self._send("interactive", payload, retry=False)

        for tick in ticks:
            ((block, group, option),) = [
                (block, group["action_id"], option)
                for block, group in elements
                for option in group.get("options", ())
                if option["text"]["text"] == tick
            ]
            state = values[block].setdefault(group, {"type": "checkboxes", "selected_options": []})
            state["selected_options"].append(option)
            send(state | {"action_id": group, "block_id": block})
        (button,) = [b for _, b in elements if b["type"] == "button" and b["text"]["text"] == label]
        send(button)

    def file(self, name, content, mimetype="text/plain"):
        self.files[key := f"/files/{next(self._numbers)}"] = content, mimetype
        return {
            "name": name,
            "mimetype": mimetype,
            "size": len(content),
            "url_private_download": self.url + key,
        }

    def connect_file(self, name, content):
        """A file from another organisation, of which a message holds only the id."""
        key = f"F{next(self._numbers)}"
        self.described[key] = self.file(name, content) | {"id": key}
        return {"id": key, "mode": "file_access", "file_access": "check_file_info"}

    def posts(self, thread, channel="C1"):
        with self.lock:
            found = [m for m in self.messages[channel] if m.get("thread_ts") == thread]
            return json.loads(json.dumps([m for m in found if m.get("bot_id") == BOT_ID]))

    def answers(self, thread, count=0, channel="C1"):
        """The bot's Markdown posts, once there are at least `count`."""

        def found():
            return [m["markdown"] for m in self.posts(thread, channel) if "markdown" in m]

        eventually(lambda: len(found()) >= count, f"{count} answers")
        return found()

    def texts(self, thread, count=0, channel="C1"):
        """The form and words of each text that the bot delivered, once there are `count`."""

        def form_and_words(post):
            if "files" in post:
                return "file", self.uploads[post["files"][0]["id"]]["data"].decode()
            if "markdown" in post:
                return "markdown", post["markdown"]
            is_text = post["metadata"]["event_payload"]["id"].startswith("text:")
            return is_text and ("plain", post["text"])

        def found():
            return list(filter(None, map(form_and_words, self.posts(thread, channel))))

        eventually(lambda: len(found()) >= count, f"{count} texts")
        return found()

    def card(self, thread, number=0, channel="C1"):
        def cards():
            return [m for m in self.posts(thread, channel) if "blocks" in m][number:]

        return eventually(cards, "the card")[0]

    def whispered(self, words):
        """Wait for an ephemeral message that has these words."""
        return eventually(
            lambda: [c["text"] for c in self.called("chat.postEphemeral") if words in c["text"]],
            f"a whisper of {words!r}",
        )[-1]

    def called(self, method):
        return [arguments for name, arguments in self.calls if name == method]

    def drop_links(self):
        for link in list(self.links):
            link.drop()

    # Socket Mode

    def _send(self, kind, payload, *, retry, attempt=0):
        envelope = {"type": kind, "envelope_id": f"E{next(self._numbers)}", "payload": payload}
        with self.lock:
            if retry and attempt < len(RETRY_DELAYS):
                due = time.monotonic() + RETRY_DELAYS[attempt]
                self.unacknowledged[envelope["envelope_id"]] = due, payload, attempt
            link = self.links[-1] if self.links else None
        if link:
            link.send_json(envelope | {"retry_attempt": attempt, "accepts_response_payload": False})

    def _retry(self):
        while not self._closed.wait(0.05):
            for key, (due, payload, attempt) in list(self.unacknowledged.items()):
                if due < time.monotonic() and self.unacknowledged.pop(key, None):
                    self._send("events_api", payload, retry=True, attempt=attempt + 1)

    # The Web API

    def wait_needed(self, method, arguments):
        """The seconds for Retry-After, or 0."""
        now, limits = time.monotonic(), [(method, PER_MINUTE.get(method, 50), 60)]
        if method == "chat.postMessage":
            limits.append((arguments.get("channel"), 2, 1))  # one a second, and a short burst
        for key, limit, seconds in limits:
            recent = self._recent[key]
            while recent and recent[0] < now - seconds:
                recent.popleft()
            if len(recent) >= limit:
                self.rate_limited += 1
                return int(recent[0] + seconds - now) + 1
        for key, _, _ in limits:
            self._recent[key].append(now)
        return 0

    def answer(self, method, token, arguments):
        if token != (APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN):
            raise Refusal("invalid_auth")
        if method not in DOCUMENTED:
            self.violations.append(f"the errors of {method} are not classed")
        for fault in self.faults:
            if fault.method == method and fault.hits < fault.times and fault.matches(arguments):
                fault.hits += 1
                raise Refusal(fault.code)
        name = method.replace(".", "_")
        if not hasattr(self, name):
            raise Refusal("unknown_method")
        if (scope := NEEDS.get(method) or NEEDS.get(method.partition(".")[0])) not in {
            None,
            *self.scopes,
        }:
            return {"ok": False, "error": "missing_scope", "needed": scope}
        known = inspect.signature(getattr(WebClient, name)).parameters
        required = {
            k for k, p in known.items() if p.kind == p.KEYWORD_ONLY and p.default is p.empty
        }
        if arguments.keys() - known.keys() or required - arguments.keys() - {"app_token"}:
            self.violations.append(f"{method} does not take {sorted(arguments)}")
            raise Refusal("invalid_arguments")
        if arguments.get("channel") in self.archived and method.startswith("chat."):
            raise Refusal("is_archived")
        return {"ok": True} | getattr(self, name)(**arguments)

    def auth_test(self):
        return {"team": "Test", "team_id": TEAM, "user_id": BOT, "bot_id": BOT_ID}

    def apps_connections_open(self, **_):
        return {"url": f"{self.socket_url}/link?ticket=secret-ticket"}

    def users_info(self, user):
        if not re.fullmatch(r"U\d|UBOT", user):
            raise Refusal("user_not_found")
        return {"user": {"id": user, "profile": {"display_name": f"member {user[1:]}"}}}

    def users_conversations(self, types="", exclude_archived="", **paging):
        joined = [{"id": channel} for channel in self.messages if channel not in self.left]
        return self._page("channels", joined, **paging)

    def reactions_add(self, channel, timestamp, name):
        self._find(channel, timestamp).setdefault("reactions", []).append(name)
        return {}

    def agents_sessions_setStatus(self, channel_id, thread_ts, status):
        if not self.has_agent_features:
            raise Refusal("feature_disabled")
        assert status in ("processing", "active", "suspended", "closed")
        self._find(channel_id, thread_ts)["status"] = status
        return {}

    def chat_postEphemeral(self, channel, user, text, thread_ts=None):
        self._content(text=text)
        return {}

    def chat_postMessage(self, channel, thread_ts=None, metadata=None, **content):
        if thread_ts and self._find(channel, thread_ts).get("thread_ts", thread_ts) != thread_ts:
            self.violations.append("replied to a reply")
        fields = self._content(**content)
        if content.get("reply_broadcast") == "true":
            fields["subtype"] = "thread_broadcast"
        if metadata and re.fullmatch(r"[\w-]+", (metadata := json.loads(metadata))["event_type"]):
            fields["metadata"] = metadata
        message = self._store(channel, thread_ts, user=BOT, bot_id=BOT_ID, **fields)
        threading.Thread(target=self.announce, args=(channel, dict(message))).start()
        return {"channel": channel, "ts": message["ts"]}

    def chat_update(self, channel, ts, parse="client", **content):
        if len(content.get("text", "")) > 4000:
            raise Refusal("msg_too_long")
        if parse != "none":
            self.violations.append("chat.update without parse=none")
        self._find(channel, ts).update(self._content(**content))
        return {"ts": ts}

    def chat_delete(self, channel, ts):
        self.messages[channel].remove(self._find(channel, ts))
        return {}

    def files_info(self, file):
        if file not in self.described:
            raise Refusal("file_not_found")
        return {"file": self.described[file]}

    def files_getUploadURLExternal(self, filename, length):
        if not int(length):
            raise Refusal("missing_argument")
        self.uploads[key := f"F{next(self._numbers)}"] = {"name": filename, "length": int(length)}
        return {"file_id": key, "upload_url": f"{self.upload_url}/upload/{key}"}

    def files_completeUploadExternal(self, files, channel_id, thread_ts=None, initial_comment=""):
        (file,) = json.loads(files)
        upload = self.uploads.get(file["id"], {})
        if "data" not in upload or upload.get("is_complete"):
            raise Refusal("file_not_found")
        if channel_id in self.archived:
            raise Refusal("invalid_channel")
        upload["is_complete"] = True
        fields = self._content(text=initial_comment or " ")
        fields["files"] = [file | {"name": upload["name"]}]

        def share():
            with self.lock:
                message = self._store(channel_id, thread_ts, user=BOT, bot_id=BOT_ID, **fields)
            threading.Thread(target=self.announce, args=(channel_id, dict(message))).start()

        threading.Timer(self.share_delay, share).start() if self.share_delay else share()
        return {"files": [file]}

    def conversations_history(self, channel, **options):
        if channel not in self.messages:
            raise Refusal("channel_not_found")
        everything = self.messages[channel][::-1]
        roots = [
            m
            for m in everything
            if m.get("thread_ts", m["ts"]) == m["ts"] or m.get("subtype") == "thread_broadcast"
        ]
        return self._messages(roots, **options)

    def conversations_replies(self, channel, ts, **options):
        found = [m for m in self.messages[channel] if ts in (m["ts"], m.get("thread_ts"))]
        if not found:
            raise Refusal("thread_not_found")
        return self._messages(found, **options)

    def _messages(self, found, oldest="0", latest="inf", include_all_metadata="0", **paging):
        found = [m for m in found if Decimal(oldest) < Decimal(m["ts"]) < Decimal(latest)]
        hidden = () if include_all_metadata in ("1", "true") else ("metadata",)
        return self._page(
            "messages", [{k: m[k] for k in m if k not in hidden} for m in found], **paging
        )

    def _page(self, key, items, cursor="0", limit="100"):
        end = int(cursor) + min(PAGE, int(limit))
        following = str(end) if end < len(items) else ""
        return {key: items[int(cursor) : end], "response_metadata": {"next_cursor": following}}

    def _content(self, text=None, blocks=None, markdown_text=None, **options):
        if markdown_text and (text or blocks):
            raise Refusal("markdown_text_conflict")
        if not (text or blocks or markdown_text):
            raise Refusal("no_text")
        if len(markdown_text or "") > self.markdown_limit:
            raise Refusal("msg_too_long")
        if len(blocks or "") > 13_200:
            raise Refusal("msg_blocks_too_long")
        if live := LIVE_MENTION.search(f"{text} {blocks} {markdown_text}"):
            self.violations.append(f"a live mention: {live[0]}")
        fields = {"markdown": markdown_text} if markdown_text else {"text": (text or "")[:40_000]}
        if blocks:
            fields["blocks"] = json.loads(blocks)
            parsed = Block.parse_all(fields["blocks"])
            for block in parsed:
                block.to_dict()  # validates it and all that it holds
            groups = [e for block in fields["blocks"] for e in block.get("elements", ())]
            if len(parsed) > 50 or any(len(group.get("options", ())) > 10 for group in groups):
                raise Refusal("invalid_blocks")
        return fields

    def _store(self, channel, thread, **fields):
        self._last_ts = max(self._last_ts + 1, time.time_ns() // 1000)
        ts = f"{self._last_ts // 10**6}.{self._last_ts % 10**6:06}"
        message = {"type": "message", "ts": ts, **fields} | (
            {"thread_ts": thread} if thread else {}
        )
        self.messages[channel].append(message)
        if thread:
            (root := self._find(channel, thread)).update(thread_ts=thread, latest_reply=ts)
            message["parent_user_id"] = root.get("user")
        return message

    def _find(self, channel, ts):
        for message in self.messages[channel]:
            if message["ts"] == ts:
                return message
        raise Refusal("message_not_found")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body, kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")

    def do_POST(self):
        slack, url = self.server, urlsplit(self.path)
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            return
        if url.path.startswith("/upload/"):
            return self.take_upload(slack.uploads[url.path.removeprefix("/upload/")], body)
        method, arguments = (
            url.path.removeprefix("/api/"),
            dict(parse_qsl(url.query or body.decode())),
        )
        if self.headers.get("Content-Type", "").startswith("application/json") and body:
            given = json.loads(body).items()
            arguments = {k: v if isinstance(v, str) else json.dumps(v) for k, v in given}
        if slack.is_down:
            return self.reply(503, b"<html>Down</html>", "text/html")
        if slack.before and slack.before(method, arguments):
            return
        with slack.lock:
            held = slack.limited_until.get(method, 0) - time.monotonic()
            if wait := int(held) + 1 if held > 0 else slack.wait_needed(method, arguments):
                slack.calls.append((f"429 {method}", arguments))
                return self.reply(429, b'{"ok":false,"error":"ratelimited"}', Retry_After=wait)
            slack.calls.append((method, arguments))
            try:
                answer = json.dumps(slack.answer(method, self.token, arguments))
            except Refusal as refusal:
                answer = json.dumps({"ok": False, "error": str(refusal)})
        if not (slack.after and slack.after(method, arguments)):
            self.reply(200, answer.encode(), X_OAuth_Scopes=",".join(slack.scopes))

    def take_upload(self, upload, body):
        if self.token or len(body) != upload["length"]:
            self.server.violations.append("an upload with a token, or of another length")
        upload["data"] = body
        self.reply(200, f"OK - {len(body)}".encode(), "text/plain")

    def do_GET(self):
        slack = self.server
        if self.path.startswith("/link"):
            return self.serve_link()
        slack.calls.append(("GET", {"path": self.path, "token": self.token}))
        if self.token != BOT_TOKEN or "files:read" not in slack.scopes:
            return self.reply(200, b"<html>Sign in</html>", "text/html; charset=utf-8")
        content, kind = slack.files[self.path]
        if kind == "redirect":
            return self.reply(302, b"", Location=content.decode())
        self.reply(200, content, kind)

    def serve_link(self):
        slack, protocol = self.server, wsproto.WSConnection(wsproto.ConnectionType.SERVER)
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        protocol.receive_data(f"{self.requestline}\r\n{headers}\r\n".encode())
        next(protocol.events())
        link, text = Link(self.connection, protocol), ""
        link.send(events.AcceptConnection())
        link.send_json({"type": "hello", "num_connections": len(slack.links) + 1})
        slack.links.append(link)
        try:
            while data := self.connection.recv(65536):
                protocol.receive_data(data)
                for event in () if link.silent else protocol.events():
                    if isinstance(event, events.Ping | events.CloseConnection):
                        link.send(event.response())
                    elif isinstance(event, events.TextMessage):
                        text += event.data
                        if event.message_finished:
                            slack.unacknowledged.pop(json.loads(text)["envelope_id"], None)
                            text = ""
        finally:
            slack.links.remove(link)
