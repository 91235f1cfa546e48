"""A scripted ACP agent that starts at once, and refuses what the protocol does not allow.

    scripted_agent.py [SWITCH ...]

With no switch it can load and resume, has `modes` and `models`, and takes images. The switches:

    no-load, no-resume, no-images, no-choices   It lacks that.
    forks             It can fork. It makes $HOME/forking, and waits while $HOME/hold-fork exists.
    config-options    Its models and modes are `configOptions`, and its models are in groups.
    keeps-choices     A session keeps its model and mode when it is opened again.
    judged            A session starts in the mode "auto".
    system-prompt     It takes a system prompt.
    needs-login       It opens no session until the file $HOME/logged-in exists.
    version-2         It speaks another version.
    silent            It never answers an unknown method.
    late              It answers an unknown method only after the next prompt's reply.
    one-at-a-time     It reads nothing during a turn, except while it waits for permission.
    late-commands     It lists its commands only during the first turn.
    hides-stops       It reports a stopped turn as finished.

Each prompt that it begins is appended to $QUICK_LOG, and each line that it reads to $ACP_LOG.
The last line of a prompt picks the reply:

    count N [MS]      "1 2 ... N" as N chunks
    gate FILE         "before", then " after" once FILE exists
    work FILE         a tool call that lasts until FILE exists
    ask [KIND ...]    asks to run a command, with these kinds of option; the reply is the outcome
                      KIND:NAME gives an option a name of its own
    stop REASON       "partial", and then this stop reason
    state             its model, mode, system prompt, earlier prompts and kinds of block, as JSON
    switch MODE       changes its mode
    aside FILE        "ok", and then more text outside any turn once FILE exists
    die               exits before it says anything
"""

import json
import os
import queue
import sys
import threading
import time
import uuid
from pathlib import Path

SWITCHES = set(sys.argv[1:])
MODES, MODELS = ("default", "plan", "auto", "yolo", "odd", "locked"), ("small", "large")
ALL_KINDS = ("allow_always", "allow_once", "reject_always", "reject_once")
HOME = Path(os.environ["HOME"])
OUTPUT, CANCELLED, RESPONSES = threading.Lock(), threading.Event(), queue.Queue()


class RefusalError(Exception):
    """Its arguments are a code and a message."""


def emit(**message):
    with OUTPUT:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
        sys.stdout.flush()


def append(variable, line):
    with open(os.environ[variable], "a") as log:
        log.write(line + "\n")


def require(holds, message, code=-32602):
    if not holds:
        raise RefusalError(code, message)


def named(key, values):
    return [{key: value, "name": value.title()} for value in values]


class Agent:
    def __init__(self):
        self.session, self.is_initialized, self.is_busy = None, False, False
        self.put_off, self.requests = [], 0

    def read(self):
        line = sys.stdin.readline() or os._exit(0)
        append("ACP_LOG", line.rstrip("\n"))
        message = json.loads(line)
        if "method" not in message:
            RESPONSES.put(message)
        elif message["method"] == "session/cancel":
            CANCELLED.set()
        elif handler := getattr(self, "on_" + message["method"].rpartition("/")[2], None):
            self.answer(message, handler)
        elif "silent" not in SWITCHES:
            self.put_off.append(message["id"])
            if "late" not in SWITCHES:
                self.refuse_unknown()

    def refuse_unknown(self):
        while self.put_off:
            emit(id=self.put_off.pop(0), error={"code": -32601, "message": "Method not found"})

    def answer(self, request, handler):
        try:
            require(self.is_initialized or request["method"] == "initialize", "not initialized")
            handler(request["params"], lambda result: emit(id=request["id"], result=result))
        except RefusalError as error:
            emit(id=request["id"], error=dict(zip(("code", "message"), error.args, strict=True)))

    def update(self, kind, /, **fields):
        params = {"sessionId": self.session["id"], "update": {"sessionUpdate": kind, **fields}}
        emit(method="session/update", params=params)

    def say(self, text, kind="agent_message_chunk"):
        self.update(kind, content={"type": "text", "text": text})

    # Sessions

    def on_initialize(self, _params, reply):
        self.is_initialized = True
        extras = {
            "resume": "no-resume" not in SWITCHES,
            "fork": "forks" in SWITCHES,
            "systemPrompt": "system-prompt" in SWITCHES,
        }
        abilities = {
            "loadSession": "no-load" not in SWITCHES,
            "promptCapabilities": {"image": "no-images" not in SWITCHES},
            "sessionCapabilities": {name: {} for name in extras if extras[name]},
        }
        reply(
            {
                "protocolVersion": 2 if "version-2" in SWITCHES else 1,
                "agentCapabilities": abilities,
                "agentInfo": {"name": "scripted", "version": "1.2.3"},
                "authMethods": [{"id": "key", "name": "Key", "description": "Run scripted login"}],
            }
        )

    def open(self, params, session_id=None):
        is_logged_in = "needs-login" not in SWITCHES or (HOME / "logged-in").exists()
        require(is_logged_in, "Authentication required", -32000)
        require(os.path.isabs(params["cwd"]), "cwd must be absolute")
        require("system-prompt" in SWITCHES or "systemPrompt" not in params, "no system prompt")
        choices = {"mode": "auto" if "judged" in SWITCHES else "default", "model": "small"}
        self.session = {"id": str(uuid.uuid4()), "prompts": [], **choices}
        if session_id:
            require((path := HOME / f"{session_id}.session").exists(), "Not found", -32002)
            kept = json.loads(path.read_text())
            self.session = kept if "keeps-choices" in SWITCHES else kept | choices
        self.session["system"] = params.get("systemPrompt")
        self.save()

    def save(self):
        (draft := HOME / f"{os.getpid()}.draft").write_text(json.dumps(self.session))
        draft.replace(HOME / f"{self.session['id']}.session")

    def opened(self, reply, **more):
        reply(self.choices() | more)
        if "late-commands" not in SWITCHES:
            self.list_commands()

    def list_commands(self):
        commands = [{"name": name, "description": ""} for name in ("compress", "review")]
        self.update("available_commands_update", availableCommands=commands)

    def on_new(self, params, reply):
        self.open(params)
        self.opened(reply, sessionId=self.session["id"])

    def on_resume(self, params, reply):
        require("no-resume" not in SWITCHES, "Method not found", -32601)
        self.open(params, params["sessionId"])
        self.opened(reply)

    def on_fork(self, params, reply):
        require("forks" in SWITCHES, "Method not found", -32601)
        (HOME / "forking").touch()
        while (HOME / "hold-fork").exists():
            time.sleep(0.01)
        self.open(params, params["sessionId"])
        self.session["id"] = str(uuid.uuid4())
        self.save()
        self.opened(reply, sessionId=self.session["id"])

    def on_load(self, params, reply):
        require("no-load" not in SWITCHES, "Method not found", -32601)
        self.open(params, params["sessionId"])
        for prompt in self.session["prompts"]:
            self.say(prompt, "user_message_chunk")
            self.update("tool_call", toolCallId="old", title="replayed", status="completed")
            self.say("replayed")
        self.opened(reply)

    # Models and modes

    def choices(self):
        mode, model = self.session["mode"], self.session["model"]
        if "no-choices" in SWITCHES:
            return {}
        if "config-options" not in SWITCHES:
            return {
                "modes": {"currentModeId": mode, "availableModes": named("id", MODES)},
                "models": {"currentModelId": model, "availableModels": named("modelId", MODELS)},
            }
        groups = [{"group": m, "name": m, "options": named("value", [m])} for m in MODELS]
        options = (("mode", mode, named("value", MODES)), ("model", model, groups))
        return {
            "configOptions": [
                {"id": f"the-{name}", "name": name, "category": name, "type": "select"}
                | {"currentValue": current, "options": values}
                for name, current, values in options
            ]
        }

    def choose(self, listed_in, setting, value):
        require(listed_in in self.choices(), "Method not found", -32601)
        require(value in (MODES if setting == "mode" else MODELS), "no such value")
        require(value != "locked", "this folder is not trusted")
        self.session[setting] = value
        self.save()

    def on_set_mode(self, params, reply):
        self.choose("modes", "mode", params["modeId"])
        reply({})

    def on_set_model(self, params, reply):
        self.choose("models", "model", params["modelId"])
        reply({})

    def on_set_config_option(self, params, reply):
        self.choose("configOptions", params["configId"].removeprefix("the-"), params["value"])
        reply(self.choices())

    # Turns

    def on_prompt(self, params, reply):
        require(self.session and params["sessionId"] == self.session["id"], "no such session")
        require(not self.is_busy, "a turn is running")
        kinds = [block["type"] for block in params["prompt"]]
        require("no-images" not in SWITCHES or "image" not in kinds, "no images")
        self.is_busy = True
        CANCELLED.clear()
        turn = threading.Thread(target=self.run_turn, args=(params["prompt"], reply), daemon=True)
        turn.run() if "one-at-a-time" in SWITCHES else turn.start()

    def run_turn(self, blocks, reply):
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        append("QUICK_LOG", json.dumps([os.environ["LONGWATCH_SESSION"], texts[-1][:200]]))
        if "late-commands" in SWITCHES:
            self.list_commands()
        reason = self.perform("".join(texts), blocks) or "end_turn"
        self.session["prompts"].append(texts[-1][:200])
        self.save()
        self.is_busy = False
        is_cancelled = CANCELLED.is_set() and "hides-stops" not in SWITCHES
        reply({"stopReason": "cancelled" if is_cancelled else reason})
        self.refuse_unknown()

    def perform(self, prompt, blocks):
        word, _, rest = prompt.rpartition("\n")[2].partition(" ")
        if word == "count":
            count, _, delay = rest.partition(" ")
            for number in range(1, int(count) + 1):
                if not CANCELLED.wait(float(delay or 0) / 1000):
                    self.say(f" {number}" if number > 1 else "1")
        elif word == "gate":
            self.say("before")
            if wait_for(rest):
                self.say(" after")
        elif word == "work":
            self.update("tool_call", toolCallId="w", title="Work")
            wait_for(rest)
            self.update("tool_call_update", toolCallId="w", status="completed")
        elif word == "ask":
            self.say(self.ask(rest.split() or ALL_KINDS))
        elif word == "stop":
            self.say("partial")
            return rest
        elif word == "state":
            kinds = [block["type"] for block in blocks]
            self.say(json.dumps(self.session | {"blocks": kinds, "prompt": prompt}))
        elif word == "switch":
            self.session["mode"] = rest
            self.update("current_mode_update", currentModeId=rest)
        elif word == "aside":
            self.say("ok")
            threading.Thread(target=self.say_aside, args=(rest,), daemon=True).start()
        elif word == "die":
            os._exit(3)
        elif not prompt.startswith("/"):
            self.say(f"You said: {prompt}")
        return None

    def say_aside(self, path):
        wait_for(path)
        for text in ("By", " the", " way."):
            self.say(text)
            CANCELLED.wait(0.1)

    def ask(self, kinds):
        request_id, self.requests = self.requests, self.requests + 1
        call = {"toolCallId": f"call-{request_id}"}
        self.update("tool_call", **call, title="Run", kind="execute", rawInput={"command": "make"})
        named = [(word.partition(":")[0], word.rpartition(":")[2]) for word in kinds]
        options = [{"optionId": f"id-{name}", "name": name, "kind": kind} for kind, name in named]
        params = {"sessionId": self.session["id"], "toolCall": call, "options": options}
        emit(id=request_id, method="session/request_permission", params=params)
        response = {}
        while response.get("id") != request_id:
            while "one-at-a-time" in SWITCHES and RESPONSES.empty():
                self.read()
            response = RESPONSES.get()
        self.update("tool_call_update", **call, status="completed")
        return response["result"]["outcome"].get("optionId", "cancelled")


def wait_for(path):
    while not os.path.exists(path):
        if CANCELLED.wait(0.005):
            return False
    return True


if "--version" in SWITCHES:
    sys.exit(print("1.2.3"))
agent = Agent()
while True:
    agent.read()
