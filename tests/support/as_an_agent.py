"""Makes requests from an agent's own process."""

import json
import sys

CLIENT = """
import http.client, json, socket, sys
for method, path, body in json.load(sys.stdin):
    client = http.client.HTTPConnection("localhost")
    client.sock = socket.socket(socket.AF_UNIX)
    client.sock.connect(sys.argv[1])
    client.request(method, "/v1" + path, json.dumps(body))
    response = client.getresponse()
    print(response.status, json.load(response).get("detail", ""))
"""


def as_its_agent(session, *requests):
    """The requests come from a process with the agent's environment, as its tools have."""
    site = session.site
    (agent,) = (process for process in site.processes() if process.pid == session.get()["pid"])
    command = (sys.executable, "-IS", "-c", CLIENT)
    done = site.cli(
        site.state / "daemon.sock",
        command=command,
        env=agent.environ(),
        input=json.dumps(requests).encode(),
    )
    return done.stdout.splitlines()


def statuses(lines):
    return [int(line[:3]) for line in lines]
