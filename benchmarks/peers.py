"""What longwatch is measured beside. Each runs as a process of its own: `peers.py NAME ...`."""

import json
import os
import subprocess
import sys
import time


def claude_sdk(agent, lines):
    import asyncio

    from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

    async def run():
        options = ClaudeAgentOptions(cli_path=agent, include_partial_messages=True)
        async with ClaudeSDKClient(options) as client:
            started = time.perf_counter()
            await client.query(f"flood {lines}")
            assert sum([1 async for _ in client.receive_response()]) > int(lines)
            print(time.perf_counter() - started)

    asyncio.run(run())


def codex_sdk(agent, lines):
    from openai_codex.client import CodexClient, CodexConfig

    from benchmarks.agent import ID

    with CodexClient(CodexConfig(launch_args_override=(agent,))) as client:
        started, count = time.perf_counter(), 0
        client.turn_start(ID, f"flood {lines}")
        while client.next_turn_notification(ID).method != "turn/completed":
            count += 1
        assert count == int(lines)
        print(time.perf_counter() - started)


def acp_sdk(agent, lines):
    import asyncio

    import acp
    from acp.schema import TextContentBlock

    class Counter:
        count = 0

        async def session_update(self, session_id, update, **_):
            self.count += bool(update.content.text)

    async def run():
        async with acp.spawn_agent_process(client := Counter(), agent) as (connection, _):
            await connection.initialize(protocol_version=1)
            session = await connection.new_session(cwd=os.getcwd(), mcp_servers=[])
            prompt = [TextContentBlock(type="text", text=f"flood {lines}")]
            started = time.perf_counter()
            await connection.prompt(session_id=session.session_id, prompt=prompt)
            while client.count < int(lines):  # It may hand out the last updates after the reply.
                await asyncio.sleep(0)
            print(time.perf_counter() - started)

    asyncio.run(run())


def bare_relay(agent, path):
    """From pipes to SSE on trio, with no HTTP library, and storing nothing.

    Each client gets an agent of its own, and whatever the client sends is a prompt.
    """
    import msgspec
    import trio

    async def pass_on_prompts(client, stdin):
        async for prompt in client:
            request = {"type": "user", "message": {"content": prompt.decode()}}
            await stdin.send_all(json.dumps(request).encode() + b"\n")

    async def relay(client):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = await trio.lowlevel.open_process([agent], **pipes)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_on_prompts, client, process.stdin)
            async for data in process.stdout:
                events = [
                    {"type": "turn"} if line["type"] == "result" else line["event"]["delta"]
                    for line in map(msgspec.json.decode, data.splitlines())
                    if line["type"] != "command_lifecycle"
                ]
                if frames := b"".join(b"data: %b\n\n" % msgspec.json.encode(e) for e in events):
                    await client.send_all(frames)

    async def run():
        listener = trio.socket.socket(trio.socket.AF_UNIX)
        await listener.bind(path)
        listener.listen(2000)
        print(flush=True)
        await trio.serve_listeners(relay, [trio.SocketListener(listener)])

    trio.run(run)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
