"""The simulated agents' lines, in claude's protocol, in codex's and in ACP."""

from tests.simulation.agents import MODELS, Agent

API_ERRORS = {"usage_limit": (429, "You've hit your limit"), "outage": (529, "Overloaded")}


class Claude(Agent):
    def start(self, promises):
        super().start(promises)
        flags = dict(zip(self.argv, self.argv[1:], strict=False))
        self.model = flags.get("--model", "")
        self.conversation = flags.get("--resume", self.conversation)

    def prompt_in(self, line):
        if line["type"] == "user":
            content = line["message"]["content"]
            return line["uuid"], content if isinstance(content, str) else content[-1]["text"]

    def read(self, line):
        if line["type"] == "user":
            self._write_state(line["uuid"], "queued")
            self.joining.append(line["uuid"])
            self.later(self.world.pause(0.01), self._begin_next)
        elif line["type"] == "control_response":
            allows = line["response"]["response"]["behavior"] == "allow"
            self.take_decision(line["response"]["request_id"], allows=allows)
        else:
            self._obey(line["request_id"], line["request"])

    def _obey(self, request_id, request):
        self.model = request.get("model", self.model)
        self._write_reply(request_id, version="9.0.0", current_permission_mode="default")
        if request["subtype"] == "interrupt":
            while self.joining:
                self._write_state(self.joining.pop(0), "cancelled")
            self.interrupt()

    def _begin_next(self):
        if self.joining and not self.work:
            self.write_joined(token := self.joining.pop(0))
            self.emit(type="system", subtype="init", session_id=self.conversation)
            self.begin(token)

    def _write_state(self, token, state):
        self.emit(type="command_lifecycle", command_uuid=token, state=state)

    def _write_reply(self, request_id, **fields):
        response = {"subtype": "success", "request_id": request_id, "response": fields}
        self.emit(type="control_response", response=response)

    def write_joined(self, token):
        self._write_state(token, "started")

    def write_word(self, word):
        delta = {"type": "text_delta", "text": word}
        self.emit(type="stream_event", event={"type": "content_block_delta", "delta": delta})

    def write_request(self, name):
        request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": name}}
        self.emit(type="control_request", request_id=name, request=request)

    def write_decided(self, name):
        self._write_reply(name)

    def write_trouble(self, _work, trouble):
        if trouble.resets_at:
            info = {"status": "rejected", "resetsAt": trouble.resets_at}
            self.emit(
                type="rate_limit_event", rate_limit_info=info | {"rateLimitType": "five_hour"}
            )
        kind = "server_error" if trouble.cause == "outage" else "rate_limit"
        said = {"content": [{"type": "text", "text": API_ERRORS[trouble.cause][1]}]}
        self.emit(type="assistant", message=said, error=kind)

    def write_end(self, work, open_request):
        if open_request:
            self.emit(type="control_cancel_request", request_id=open_request)
        if work.trouble:
            status, text = API_ERRORS[work.trouble.cause]
            self.emit(type="result", is_error=True, result=text, api_error_status=status)
        else:
            reason = "completed" if work.is_whole else "aborted_streaming"
            self.emit(type="result", is_error=not work.is_whole, terminal_reason=reason)
        self.later(self.world.pause(0.01), self._begin_next)


class Codex(Agent):
    _turns, _message = 0, ""

    @property
    def _turn_id(self):
        return f"turn{self.pid}x{self._turns}"

    def prompt_in(self, line):
        if "clientUserMessageId" in (params := line.get("params", {})):
            return params["clientUserMessageId"], params["input"][-1]["text"]

    def read(self, line):
        method, params = line.get("method"), line.get("params", {})
        if not method:
            return self.take_decision(line["id"], allows=line["result"]["decision"] == "accept")
        chosen = params.get("collaborationMode", {}).get("settings", params)
        self.model = chosen.get("model") or self.model
        text = params["input"][-1]["text"] if "input" in params else ""
        match method:
            case "initialized":
                pass
            case "initialize":
                self.emit(id=line["id"], result={"userAgent": "longwatch/9.0.0"})
            case "thread/start" | "thread/resume":
                self.conversation = params.get("threadId", self.conversation)
                opened = {"thread": {"id": self.conversation}, "model": self.model}
                self.emit(id=line["id"], result=opened)
            case "turn/start":
                self.world.require(not self.work, "a second turn was started in the first", text)
                self._turns += 1
                self.emit(id=line["id"], result={"turn": {"id": self._turn_id}})
                self.begin(params["clientUserMessageId"])
            case "turn/steer" if not self.work or params["expectedTurnId"] != self._turn_id:
                self.emit(id=line["id"], error={"code": -32600, "message": "no active turn"})
            case _:
                self.emit(id=line["id"], result={})
                if method == "turn/steer" and "clientUserMessageId" in params:
                    self.joining.append(params["clientUserMessageId"])
                elif method == "turn/interrupt" and params["turnId"] in ("", self._turn_id):
                    self.interrupt()

    def _notify(self, method, **params):
        ours = {"threadId": self.conversation, "turnId": self._turn_id}
        self.emit(method=method, params=ours | params)

    def write_joined(self, token):
        self._notify("item/started", item={"type": "userMessage", "id": token, "clientId": token})

    def write_word(self, word):
        self._message += word
        self._notify("item/agentMessage/delta", delta=word)

    def write_request(self, name):
        params = {"threadId": self.conversation, "turnId": self._turn_id, "command": name}
        self.emit(id=name, method="item/commandExecution/requestApproval", params=params)

    def write_decided(self, name):
        self._notify("serverRequest/resolved", requestId=name)

    def write_trouble(self, work, trouble):
        if self._message:  # The refusal comes between two requests, so no text is taken back.
            item = {"type": "agentMessage", "id": work.name, "text": self._message}
            self._notify("item/completed", item=item)
        if trouble.resets_at:
            window = {"usedPercent": 100, "windowDurationMins": 300, "resetsAt": trouble.resets_at}
            self.emit(
                method="account/rateLimits/updated", params={"rateLimits": {"primary": window}}
            )

    def write_end(self, work, _open_request):
        self.joining, self._message = [], ""
        turn = {"id": self._turn_id, "status": "completed" if work.is_whole else "interrupted"}
        if work.trouble:
            kind = "serverOverloaded" if work.trouble.cause == "outage" else "usageLimitExceeded"
            error = {"message": API_ERRORS[work.trouble.cause][1], "codexErrorInfo": kind}
            turn |= {"status": "failed", "error": error}
        self._notify("turn/completed", turn=turn)


class Acp(Agent):
    def emit(self, **line):
        super().emit(jsonrpc="2.0", **line)

    def prompt_in(self, line):
        if line.get("method") == "session/prompt":
            return line["id"].split(":")[1], line["params"]["prompt"][-1]["text"]

    def read(self, line):
        params = line.get("params", {})
        match line.get("method"):
            case None:
                chosen = line["result"]["outcome"].get("optionId")
                self.take_decision(line["id"], allows=chosen == "allow_once")
            case "initialize":
                abilities = {"sessionCapabilities": {"resume": {}}}
                self.emit(
                    id=line["id"], result={"protocolVersion": 1, "agentCapabilities": abilities}
                )
            case "session/new" | "session/resume":
                self.conversation, self.model = (
                    params.get("sessionId", self.conversation),
                    MODELS[0],
                )
                offered = [{"modelId": name, "name": name} for name in MODELS]
                models = {"currentModelId": self.model, "availableModels": offered}
                self.emit(id=line["id"], result={"sessionId": self.conversation, "models": models})
            case "session/set_model":
                self.model = params["modelId"]
                self.emit(id=line["id"], result={})
            case "session/prompt":
                (token, text), self._prompt_id = self.prompt_in(line), line["id"]
                self.world.require(not self.work, "a second turn was started in the first", text)
                self.begin(token)
            case "session/cancel":
                self.interrupt()
            case _:
                self.emit(id=line["id"], error={"code": -32601, "message": "Method not found"})

    def _update(self, kind, **fields):
        params = {"sessionId": self.conversation, "update": {"sessionUpdate": kind, **fields}}
        self.emit(method="session/update", params=params)

    def write_word(self, word):
        self._update("agent_message_chunk", content={"type": "text", "text": word})

    def write_request(self, name):
        call = {
            "toolCallId": name,
            "title": "Run",
            "kind": "execute",
            "rawInput": {"command": name},
        }
        options = [{"optionId": k, "name": k, "kind": k} for k in ("allow_once", "reject_once")]
        params = {"sessionId": self.conversation, "toolCall": call, "options": options}
        self.emit(id=name, method="session/request_permission", params=params)

    def write_decided(self, name):
        self._update("tool_call_update", toolCallId=name, status="completed")

    def write_trouble(self, _work, _trouble):
        """Only the prompt's error tells of it."""

    def write_end(self, work, _open_request):
        if work.trouble:
            code, message = API_ERRORS[work.trouble.cause]
            return self.emit(id=self._prompt_id, error={"code": code, "message": message})
        reason = "end_turn" if work.is_whole else "cancelled"
        self.emit(id=self._prompt_id, result={"stopReason": reason})


PROTOCOLS = {"claude": Claude, "codex": Codex, "acp": Acp}
