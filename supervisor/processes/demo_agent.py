"""A stand-in for when no agent CLI is installed. It speaks a little of claude's protocol."""

import json
import sys
import time
import uuid


def emit(**line: object) -> None:
    print(json.dumps(line), flush=True)


def main() -> None:
    arguments = sys.argv
    resumed = "--resume" in arguments
    session_id = arguments[arguments.index("--resume") + 1] if resumed else str(uuid.uuid4())
    for line in filter(str.strip, sys.stdin):
        request = json.loads(line)
        if request["type"] == "control_request":
            # It has no model and no tools, so it can agree to any choice.
            response = {"subtype": "success", "request_id": request["request_id"]}
            emit(type="control_response", response={**response, "response": {"version": "demo"}})
            continue
        content = request["message"]["content"]
        prompt = content if isinstance(content, str) else content[-1].get("text", "")
        answer = (
            "This is longwatch's demo agent, not a model: neither claude nor codex is on PATH. "
            "Its words take the same path as a real agent's, from a process through the parser "
            f"to the store. You said: {prompt[:200]}"
        )
        emit(type="command_lifecycle", command_uuid=request["uuid"], state="started")
        emit(type="system", subtype="init", session_id=session_id)
        for index, word in enumerate(answer.split(" ")):
            delta = {"type": "text_delta", "text": f" {word}" if index else word}
            emit(type="stream_event", event={"type": "content_block_delta", "delta": delta})
            time.sleep(0.02)
        emit(type="assistant", message={"content": [{"type": "text", "text": answer}]})
        emit(type="result", subtype="success", is_error=False, result=answer)


if __name__ == "__main__":
    main()
