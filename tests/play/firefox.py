"""Just enough WebDriver BiDi to drive an installed Firefox, which Playwright cannot."""

import itertools
import json
import re
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect

_KEYS = {"ArrowLeft": "\ue012", "ArrowUp": "\ue013", "ArrowRight": "\ue014"}


class Tab:
    """It has those methods of a Playwright page that the main test uses."""

    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.keyboard = self.mouse = self
        self._call("session.new", capabilities={})
        self._context = self._call("browsingContext.create", type="tab")["context"]

    def _call(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(120))).get("id") != number:
            pass
        assert reply["type"] == "success", reply
        return reply["result"]

    def _perform(self, kind, *actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self._call("input.performActions", context=self._context, actions=[source])

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, function):
        expression = f"(async () => JSON.stringify(await ({function})() ?? null))()"
        target = {"context": self._context}
        reply = self._call(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def press(self, key):
        value = _KEYS.get(key, key)
        self._perform("key", {"type": "keyDown", "value": value}, {"type": "keyUp", "value": value})

    def move(self, x, y):
        self._perform("pointer", {"type": "pointerMove", "x": round(x), "y": round(y)})

    def down(self, click_count):  # Firefox counts the clicks itself.
        self._perform("pointer", {"type": "pointerDown", "button": 0})

    def up(self, click_count):
        self._perform("pointer", {"type": "pointerUp", "button": 0})


@contextmanager
def firefox_tab(path, profile):
    profile.mkdir()
    command = [path, "--headless", "--no-remote", "--profile", profile]
    command += ["--remote-debugging-port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            address = next(m[0] for line in process.stdout if (m := re.search(r"ws://\S+", line)))
            with connect(f"{address}/session", proxy=None, open_timeout=120) as socket:
                yield Tab(socket)
        finally:
            process.kill()
