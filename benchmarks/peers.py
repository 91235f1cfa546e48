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


def bare_relay(agent, path, prompt):
    """From a pipe to SSE on trio, with no HTTP library, and storing nothing."""
    import msgspec
    import trio

    async def run():
        listener = trio.socket.socket(trio.socket.AF_UNIX)
        await listener.bind(path)
        listener.listen()
        print(flush=True)
        client = trio.SocketStream((await listener.accept())[0])
        process = await trio.lowlevel.open_process(
            [agent], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        request = {"type": "user", "message": {"content": prompt}}
        await process.stdin.send_all(json.dumps(request).encode() + b"\n")
        async for data in process.stdout:
            for line in map(msgspec.json.decode, data.splitlines()):
                event = (
                    {"type": "turn"}
                    if line["type"] == "result"
                    else line.get("event", {}).get("delta")
                )
                if event:
                    await client.send_all(b"data: %b\n\n" % msgspec.json.encode(event))
                if line["type"] == "result":
                    await process.stdin.aclose()

    trio.run(run)


def bare_store(path, data):
    """Decode, encode and write, in the same batches as ours, with one sync."""
    import msgspec

    decode, encode, rest = msgspec.json.decode, msgspec.json.encode, b""
    with open(path, "wb", buffering=0) as file:
        for start in range(0, len(data), 1 << 18):
            *lines, rest = (rest + data[start : start + (1 << 18)]).split(b"\n")
            file.write(b"\n".join([encode(decode(line)["event"]["delta"]) for line in lines]))
        os.fsync(file.fileno())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
