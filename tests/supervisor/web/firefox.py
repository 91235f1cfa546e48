"""The system's own Firefox, over WebDriver BiDi, with the few methods of a page that the tour uses.

Playwright needs commands that Firefox ESR lacks, and marionette-driver pins an old psutil.
"""

import base64
import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import httpx2

from tests.support.needs import need
from tests.support.site import PATIENCE, eventually

KEYS = {"Tab": "\ue004", "Enter": "\ue007", "Escape": "\ue00c", "ArrowDown": "\ue015"}
KEYS["Shift"] = "\ue008"
# It can look up no name, and has no reason to.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
    "dom.push.connection.enabled": False,
    "security.OCSP.enabled": 0,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "permissions.default.desktop-notification": 1,
    "alerts.useSystemBackend": False,
}
STREAM_ENDED = "establish a connection|was interrupted"  # Firefox logs these as script errors.
REPORT_POLICY = """() => addEventListener("securitypolicyviolation", (event) => {
    reportError(new Error(`the policy refused ${event.blockedURI}`));
})"""


@contextlib.contextmanager
def firefox_page(site, *, viewport, timezone_id, color_scheme):
    """A script error or a broken policy fails the test. The site ends the browser's processes."""
    need(program := shutil.which("firefox-esr") or shutil.which("firefox"), "firefox on PATH")
    (profile := site.root / "firefox").mkdir()
    scheme = {"layout.css.prefers-color-scheme.content-override": int(color_scheme == "light")}
    lines = (f'user_pref("{k}", {json.dumps(v)});\n' for k, v in (PREFERENCES | scheme).items())
    (profile / "user.js").write_text("".join(lines))
    own = {"PATH": os.defpath, "TZ": timezone_id, "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    with (log := profile / "log").open("wb") as output:
        site.spawn(
            *("--headless", "--no-remote", "--remote-debugging-port=0", "--profile", profile),
            command=[program],
            env={"HOME": str(site.home)} | own,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    found = eventually(lambda: re.search(r"listening on (ws://\S+)\n", log.read_text()), "Firefox")
    with (
        httpx2.Client(trust_env=False, verify=False, timeout=PATIENCE) as client,
        client.websocket(f"{found[1]}/session", max_message_size_bytes=1 << 24) as socket,
    ):
        page = FirefoxPage(socket, viewport)
        yield page
    faults = [text for text in page.errors if not re.search(STREAM_ENDED, text)]
    assert not faults, faults


class FirefoxPage:
    def __init__(self, socket, viewport):
        self._socket, self._ids, self.errors = socket, itertools.count(), []
        self.keyboard = SimpleNamespace(press=self._press, type=self._type)
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._send("script.addPreloadScript", functionDeclaration=REPORT_POLICY)
        self._tab = {"context": self._send("browsingContext.create", type="tab")["context"]}
        self._send("browsingContext.setViewport", **self._tab, viewport=viewport)

    def goto(self, url):
        self._send("browsingContext.navigate", **self._tab, url=url, wait="complete")

    def cover(self):
        """Opens another tab in front of it."""
        self._send("browsingContext.create", type="tab")

    def evaluate(self, function, argument=None):
        call = f"(async () => JSON.stringify(await ({function})({json.dumps(argument)}) ?? null))()"
        outcome = self._send(
            "script.evaluate", expression=call, target=self._tab, awaitPromise=True
        )
        assert outcome["type"] == "success", outcome["exceptionDetails"]["text"]
        return json.loads(outcome["result"]["value"])

    def screenshot(self, path):
        picture = self._send("browsingContext.captureScreenshot", **self._tab)
        path.write_bytes(base64.b64decode(picture["data"]))

    def _type(self, keys):
        strokes = [{"type": way, "value": key} for key in keys for way in ("keyDown", "keyUp")]
        self._strike(strokes)

    def _press(self, chord):
        keys = [KEYS[name] for name in chord.split("+")]
        ways = (("keyDown", keys), ("keyUp", keys[::-1]))
        self._strike([{"type": way, "value": key} for way, order in ways for key in order])

    def _strike(self, strokes):
        keyboard = {"type": "key", "id": "keyboard", "actions": strokes}
        self._send("input.performActions", **self._tab, actions=[keyboard])

    def _send(self, method, **params):
        self._socket.send_json({"id": next(self._ids), "method": method, "params": params})
        while (message := self._socket.receive_json(PATIENCE))["type"] == "event":
            if message["params"]["type"] == "javascript" and message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]
