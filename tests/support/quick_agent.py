"""A scripted agent that speaks claude's protocol, starts at once, and can misbehave on request.

Each prompt that it begins is appended to $QUICK_LOG, so a test can tell what really ran.
The last line of a prompt picks the reply:

    count N [MS]   "1 2 ... N" as N deltas
    gate FILE      "before", then " after" once FILE exists
    length         the length of the prompt
    raw HEX        these bytes on stdout, then "ok"
    huge MB        one line of that size
    junk MB        "start", that much of "y\\n", then "ok"
    chatter MB     "start", that much of "{}\\n", then wait to be stopped
    prose MB       an answer of that size
    tools N        N tool calls, each with a result of 19 kB, then "done"
    complain MB    that much on stderr, or what fits, then "ok"
    die CODE       "last words", a line on stderr, and exit
    deaf           "going deaf", then ignore stdin and SIGTERM
    unknown        a request of an unknown kind; the reply is the subtype of the answer
    use TOOL JSON  asks to use the tool with this input; the reply is the decision, as JSON
    eat MB         "eating", then hold that much memory in a child
    work TEXT      starts a background command that is described as TEXT, and never ends
    delegate FILE  starts a sub-agent, and speaks again when FILE exists, as claude does
    task N MS      takes N steps of MS each, noted in the file `steps`, but none that is done
    linger         makes the file `lingering`, and begins only when it is told to end
    fail           ends the turn with an error
    rest           ends all background work
    mode MODE      changes its permission mode, as an approved plan does
    chosen         its model and permission mode, as a JSON list
    argv           its arguments, as a JSON list
    env NAME       the value of the variable, or "unset"
    cwd            its directory
    context        what it was given before the prompt, or "nothing"
    sh COMMAND     runs it in a shell; the reply is its output, or "done"
    /compact       compacts, as claude does

If $QUICK_MEND is set, a failed check or landing is answered by running that in a shell.
If $QUICK_ALWAYS is set, every prompt is answered by running that.
A request to carry on does the session's last task again. The file $QUICK_LOG.trouble may
hold {"error": "rate_limit" or "server_error", "until": EPOCH, "tells": BOOL}. Until that time
the model is out of reach: a prompt fails before it is begun, and with $QUICK_MID_TURN
a turn fails at its next words.

It takes any model while it runs except "unswitchable", and any mode except "bypassPermissions".
"""

import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
import uuid

OUTPUT = threading.Lock()
PROMPTS, RESPONSES = queue.Queue(), queue.Queue()
INTERRUPTED, DEAF = threading.Event(), threading.Event()
VERSION = "9.0.0"
TASKS = []
MAY_MEET_TROUBLE = "QUICK_MID_TURN" in os.environ  # Looking at each word would slow the floods.


def flag(name, default):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else default


SESSION = flag("--resume", str(uuid.uuid4()))
CHOSEN = {"model": flag("--model", "default"), "mode": flag("--permission-mode", "default")}


def write(data):
    with OUTPUT:
        while data:
            data = data[os.write(1, data) :]


def emit(**line):
    write(json.dumps(line).encode() + b"\n")


def listen():
    for line in sys.stdin.buffer:
        try:
            message = json.loads(line)
        except ValueError:
            os._exit(1)  # as claude does
        if DEAF.is_set():
            continue
        if message["type"] == "user":
            emit(type="command_lifecycle", command_uuid=message["uuid"], state="queued")
            PROMPTS.put(message)
        elif message["type"] == "control_response":
            RESPONSES.put(message["response"])
        else:
            result = control(message["request"])
            outcome = {"subtype": "error"} if result is None else {"subtype": "success"}
            response = {**outcome, "request_id": message["request_id"], "response": result}
            emit(type="control_response", response=response)


def control(request):
    """The reply, or None for a refusal."""
    match request:
        case {"subtype": "interrupt"}:
            INTERRUPTED.set()
        case {"subtype": "get_binary_version"}:
            return {"version": VERSION}
        case {"subtype": "initialize"}:
            return {
                "models": [{"value": name} for name in ("default", "large", "small")],
                "commands": [{"name": name} for name in ("compact", "clear")],
                "current_permission_mode": CHOSEN["mode"],
            }
        case {"model": "unswitchable"} | {"mode": "bypassPermissions"}:
            return None
        case {"subtype": "set_model", "model": model}:
            CHOSEN["model"] = model
        case {"subtype": "set_permission_mode", "mode": mode}:
            CHOSEN["mode"] = mode
    return {}


def sub_agent(path):
    while not os.path.exists(path) and not INTERRUPTED.is_set():
        time.sleep(0.005)
    emit(type="system", subtype="background_tasks_changed", tasks=[])
    if not INTERRUPTED.is_set():
        PROMPTS.put({"message": {"content": "count 2"}})


def trouble():
    with contextlib.suppress(OSError, KeyError), open(os.environ["QUICK_LOG"] + ".trouble") as file:
        found = json.load(file)
        return found if time.time() < found["until"] else None


def fail_with(found):
    if found["tells"]:
        limit = {"status": "rejected", "resetsAt": found["until"], "rateLimitType": "five_hour"}
        emit(type="rate_limit_event", rate_limit_info=limit)
    said = {"content": [{"type": "text", "text": "out of reach"}]}
    emit(type="assistant", message=said, error=found["error"])
    status = 429 if found["error"] == "rate_limit" else 529
    emit(type="result", is_error=True, result="out of reach", api_error_status=status)


def last_task(context):
    """A real agent has it in its conversation, or else is told it."""
    with open(os.environ["QUICK_LOG"]) as log:
        own = [
            text for name, text in map(json.loads, log) if name == os.environ["LONGWATCH_SESSION"]
        ]
    found = re.findall(r"task \d+ \d+", "\n".join([context, *own]))
    return found[-1] if found else "context"


def reply(prompt):
    word, _, rest = prompt.rpartition("\n")[2].partition(" ")
    if "QUICK_MEND" in os.environ and re.match(
        r"Your work |Check \d+ of|\S+ is now merged", prompt
    ):
        word, rest = "sh", os.environ["QUICK_MEND"]
    if "QUICK_ALWAYS" in os.environ:
        word, rest = "sh", os.environ["QUICK_ALWAYS"]
    if word == "count":
        count, _, delay = rest.partition(" ")
        for number in range(1, int(count) + 1):
            if delay:
                time.sleep(float(delay) / 1000)
            yield f" {number}" if number > 1 else "1"
    elif word == "gate":
        yield "before"
        while not os.path.exists(rest) and not INTERRUPTED.is_set():
            time.sleep(0.005)
        yield " after"
    elif re.fullmatch(r"task \d+ \d+", f"{word} {rest}"):
        count, delay = map(int, rest.split())
        with open("steps", "a+", buffering=1) as steps:
            steps.seek(0)
            for number in range(len(steps.readlines()) + 1, count + 1):
                yield f"step {number} "
                time.sleep(delay / 1000)
                steps.write(f"{number}\n")
        yield "done"
    elif word == "length":
        yield str(len(prompt))
    elif word == "raw":
        write(bytes.fromhex(rest))
        yield "ok"
    elif word == "huge":
        yield "start"
        write(b"x" * (int(rest) << 20) + b"\n")
    elif word in ("junk", "chatter"):
        yield "start"
        for _ in range(int(rest)):
            write(b"y\n" * 2**19 if word == "junk" else b"{}\n" * 349_525)
        while word == "chatter" and not INTERRUPTED.wait(1):
            pass
        yield "ok"
    elif word == "prose":
        yield from ["word " * 2000] * (100 * int(rest))
    elif word == "tools":
        for number in range(int(rest)):
            call = {"type": "tool_use", "id": f"t{number}", "name": "Read", "input": {}}
            result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": "x" * 19_000}
            emit(type="assistant", message={"content": [call]})
            emit(type="user", message={"content": [result]})
        yield "done"
    elif word == "complain":
        with contextlib.suppress(OSError):
            for _ in range(int(rest)):
                os.write(2, b"x" * 2**20)
        yield "ok"
    elif word == "die":
        yield "last words"
        os.write(2, b"\x1b[31mout of cheese\x1b[0m\n")
        os._exit(int(rest))
    elif word == "deaf":
        DEAF.set()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        yield "going deaf"
        threading.Event().wait()
    elif word == "unknown":
        emit(type="control_request", request_id="new", request={"subtype": "from_the_future"})
        yield RESPONSES.get()["subtype"]
    elif word == "use":
        tool, _, given = rest.partition(" ")
        request = {"subtype": "can_use_tool", "tool_name": tool, "input": json.loads(given)}
        emit(type="control_request", request_id=str(uuid.uuid4()), request=request)
        emit(type="control_response", response=(response := RESPONSES.get()))
        decision = response["response"]
        yield json.dumps(decision.get("updatedInput", {}).get("answers") or decision["behavior"])
    elif word == "eat":
        yield "eating"
        hold = f"import time; held = b'x' * ({rest} << 20); time.sleep(600)"
        subprocess.run([sys.executable, "-c", hold])
    elif word in ("work", "rest"):
        task = {"task_id": str(uuid.uuid4()), "task_type": "local_bash", "description": rest}
        TASKS[:] = [*TASKS, task] if word == "work" else []
        emit(type="system", subtype="background_tasks_changed", tasks=TASKS)
        yield "ok"
    elif word == "delegate":
        task = {"task_id": rest, "task_type": "local_agent", "description": "help"}
        emit(type="system", subtype="background_tasks_changed", tasks=[task])
        threading.Thread(target=sub_agent, args=[rest], daemon=True).start()
        yield "delegated"
    elif word == "mode":
        CHOSEN["mode"] = rest
        emit(type="system", subtype="status", permissionMode=rest)
        yield "ok"
    elif word == "chosen":
        yield json.dumps([CHOSEN["model"], CHOSEN["mode"]])
    elif word == "argv":
        yield json.dumps(sys.argv[1:])
    elif word == "env":
        yield os.environ.get(rest, "unset")
    elif word == "sh":
        ran = subprocess.run(rest, shell=True, stdin=subprocess.DEVNULL, capture_output=True)
        yield (ran.stdout + ran.stderr).decode(errors="replace") or "done"
    elif word == "cwd":
        yield os.getcwd()
    elif word == "/compact":
        emit(type="system", subtype="compact_boundary", compact_metadata={"trigger": "manual"})
    else:
        yield f"You said: {prompt}"


def main():
    if "--version" in sys.argv:
        return print(f"quick {VERSION}")
    threading.Thread(target=listen, daemon=True).start()
    while True:
        message = PROMPTS.get()
        content = message["message"]["content"]
        prompt = content if isinstance(content, str) else content[-1]["text"]
        INTERRUPTED.clear()
        if prompt == "linger":
            signal.signal(signal.SIGTERM, lambda *_: INTERRUPTED.set())
            open("lingering", "w").close()
            while not INTERRUPTED.is_set():
                time.sleep(0.005)
        if "uuid" in message:  # A sub-agent's report has none.
            emit(type="command_lifecycle", command_uuid=message["uuid"], state="started")
        facts = {"model": CHOSEN["model"], "permissionMode": CHOSEN["mode"]}
        emit(
            type="system", subtype="init", session_id=SESSION, claude_code_version=VERSION, **facts
        )
        if found := trouble():
            fail_with(found)
            continue
        # A confined one may have no way to the log.
        with contextlib.suppress(OSError), open(os.environ["QUICK_LOG"], "a") as log:
            log.write(json.dumps([os.environ["LONGWATCH_SESSION"], prompt[:200]]) + "\n")
        said = []
        blocks = [] if isinstance(content, str) else content[:-1]
        context = "".join(block.get("text", "") for block in blocks) or "nothing"
        if "Please carry on" in prompt and "QUICK_ALWAYS" not in os.environ:
            prompt = last_task(context)
        for text in [context] if prompt == "context" else reply(prompt):
            if INTERRUPTED.is_set() or (found := MAY_MEET_TROUBLE and bool(said) and trouble()):
                break
            said.append(text)
            delta = {"type": "text_delta", "text": text}
            emit(type="stream_event", event={"type": "content_block_delta", "delta": delta})
        emit(type="assistant", message={"content": [{"type": "text", "text": "".join(said)}]})
        if found:
            fail_with(found)
            continue
        reason = "aborted_streaming" if INTERRUPTED.is_set() else "completed"
        emit(
            type="result", is_error=INTERRUPTED.is_set() or prompt == "fail", terminal_reason=reason
        )


main()
