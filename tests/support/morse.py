"""A made-up agent, with a wire format and tool names that longwatch has never seen.

`MorseParser` is all that a new agent needs. Run as a program, this file is the agent itself.
"""

import json
import os
import sys
from typing import ClassVar

from longwatch.parsers import (
    ApprovalRequest,
    Capabilities,
    Description,
    Done,
    NotSupportedError,
    Parser,
    ToolResult,
    Variables,
    wire,
)
from longwatch.parsers.descriptions import NO_FILE, diff_header, diff_hunk
from longwatch.parsers.wire import as_text


class MorseParser(Parser):
    capabilities = Capabilities(acknowledges=True)
    variables = Variables(private=("MORSE_NESTED",))
    tool_kinds: ClassVar = {"scribble": "edit"}
    ready = True

    def _read(self, message):
        match message:
            case {"heard": str(message_id)}:
                self._name_conversation("only")
                self._take(message_id)
            case {"says": str(text)}:
                self._finish_text(text)
            case {"does": str(name), "with": dict(fields)}:
                self._use_tool("call", name, fields)
                about = self.describe_tool(name, fields)
                self._open_approval(ApprovalRequest("may", name, about.diff, description=about), {})
            case {"did": str(text)}:
                self._close_approval("may")
                self._emit(ToolResult("call", text))
            case {"pong": str(probe_id)}:
                self.last_probe = probe_id
            case {"over": True}:
                self._close_approval("may")
                self._end_turn(Done())
            case _:
                return False
        return True

    @classmethod
    def describe_tool(cls, name, fields):
        path, room = as_text(fields.get("slate")), as_text(fields.get("room"))
        diff = diff_header(NO_FILE, path) + diff_hunk("", as_text(fields.get("chalk")))
        return Description(kind="edit", subject=path, directory=room, diff=diff, risks=("Dust.",))

    def arguments(self):
        return []

    def interactive_arguments(self):
        raise NotSupportedError("morse has no screen of its own")

    def handshake(self):
        return b""

    def prompt(self, prompt):
        return wire.encode({"hear": prompt.id, "text": f"{prompt.context}\n{prompt.text}"})

    def interrupt(self):
        return b""

    def answer(self, approval_id, decision):
        return wire.encode({"may": decision.allow})

    def probe(self, probe_id):
        return wire.encode({"ping": probe_id})


def main():
    for request in map(json.loads, filter(str.strip, sys.stdin)):
        if request.get("text", "").endswith("\necho"):
            lines = [{"heard": request["hear"]}, {"says": request["text"]}, {"over": True}]
        elif "hear" in request:
            fields = {"slate": "lessons.txt", "chalk": "zebra\n", "room": "/school"}
            lines = [{"heard": request["hear"]}, {"says": "Before."}]
            lines.append({"does": "scribble", "with": fields})
        elif "may" in request:
            result = f"nested: {'MORSE_NESTED' in os.environ}"
            lines = [{"did": result}, {"says": "After."}, {"over": True}]
        else:
            lines = [{"pong": request["ping"]}]
        print(*map(json.dumps, lines), sep="\n", flush=True)


if __name__ == "__main__":
    main()
