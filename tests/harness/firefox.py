"""Drives headless Firefox through Marionette, its own protocol on loopback. Playwright can drive only its own build."""

import base64
import contextlib
import json
import os
import re
import signal
import socket
import subprocess

from harness import system

PREFERENCES = {
    "marionette.port": 0,
    # Firefox calls home as it starts.
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "dom.ipc.processPrelaunch.enabled": False,
}


class Firefox:
    def __init__(self, stream):
        self.stream = stream
        self.receive()
        self.send("NewSession")

    def receive(self):
        length = b"".join(iter(lambda: self.stream.read(1) or b":", b":"))
        return json.loads(self.stream.read(int(length)))

    def send(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.receive()
        assert error is None, error
        return result.get("value")

    def find(self, selector):
        (handle,) = self.send("FindElement", using="css selector", value=selector).values()
        return handle

    def text(self, selector):
        return self.send("GetElementText", id=self.find(selector))

    def click(self, selector):
        self.send("ElementClick", id=self.find(selector))

    def type(self, selector, keys):
        self.send("ElementSendKeys", id=self.find(selector), text=keys)

    def evaluate(self, script):
        return self.send("ExecuteScript", script=script, args=[])

    def pdf(self):
        """As the print dialog makes it by default, which leaves backgrounds out unless the page asks for them."""
        return base64.b64decode(self.send("Print", background=False))


@contextlib.contextmanager
def opened(path, home):
    home.mkdir()
    (home / "user.js").write_text("".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in PREFERENCES.items()))
    command = [system.program("firefox-esr"), "--headless", "--marionette", "--no-remote", "--profile", home]
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            ports = (re.search(r"Listening on port (\d+)", line) for line in process.stdout)
            port = next(filter(None, ports), None)
            assert port, "Firefox ended before Marionette listened"
            with socket.create_connection(("127.0.0.1", int(port[1]))) as link, link.makefile("rwb") as stream:
                firefox = Firefox(stream)
                firefox.send("Navigate", url=path.as_uri())
                yield firefox
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
