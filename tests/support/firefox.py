"""Debian's Firefox, driven over WebDriver BiDi. Playwright can drive only a build of its own."""

import asyncio
import contextlib
import itertools
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from websockets.asyncio.client import connect

from tests.support.programs import find_program

_OFF = """
    app.normandy.enabled app.shield.optoutstudies.enabled app.update.auto app.update.enabled
    browser.aboutwelcome.enabled browser.newtabpage.enabled browser.region.update.enabled
    browser.safebrowsing.blockedURIs.enabled browser.safebrowsing.downloads.enabled
    browser.safebrowsing.malware.enabled browser.safebrowsing.phishing.enabled browser.safebrowsing.update.enabled
    browser.search.suggest.enabled browser.search.update browser.shell.checkDefaultBrowser
    browser.topsites.contile.enabled datareporting.healthreport.uploadEnabled
    datareporting.policy.dataSubmissionEnabled datareporting.usage.uploadEnabled dom.push.connection.enabled
    extensions.blocklist.enabled extensions.getAddons.cache.enabled extensions.systemAddon.update.enabled
    extensions.update.enabled media.gmp-manager.updateEnabled network.captive-portal-service.enabled
    network.connectivity-service.enabled network.prefetch-next toolkit.telemetry.enabled toolkit.telemetry.unified
"""
_PREFERENCES = dict.fromkeys(_OFF.split(), False) | {
    "browser.region.network.url": "",
    "browser.startup.page": 0,
    # Whatever the list above misses finds no host. Tests use addresses.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
_KEYS = {
    "Backspace": "\ue003",
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Shift": "\ue008",
    "Control": "\ue009",
    "Escape": "\ue00c",
    "Space": " ",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}
_FIND = """(selector, text) => {
    const within = (root) =>
        [...root.querySelectorAll("*")].flatMap((one) => (one.shadowRoot ? [one, ...within(one.shadowRoot)] : one));
    const says = (each) => `${each.innerText} ${each.ariaLabel ?? ""}`.replace(/\\s+/g, " ").includes(text ?? "");
    return within(document).find((each) => each.matches(selector) && each.checkVisibility() && says(each));
}"""
_AIM = """(element) => {
    if (!element || element.matches(":disabled")) return null;
    element.scrollIntoView({ block: "nearest" });
    const box = element.getBoundingClientRect();
    const [x, y] = [Math.round(box.x + box.width / 2), Math.round(box.y + box.height / 2)];
    return element.contains(element.getRootNode().elementFromPoint(x, y)) && { x, y };
}"""


class Firefox:
    """One tab. A selector matches within the document or within one open shadow root, but not across the two."""

    def __init__(self, socket, seconds):
        self.faults = []
        """Script errors, and whatever the page logged as an error."""
        self._socket, self._seconds, self._ids = socket, seconds, itertools.count()
        self._tab = None

    async def goto(self, url):
        await self._send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    async def evaluate(self, js):
        """The value of an expression, awaited, as JSON carries it."""
        expression = f"(async () => JSON.stringify((await ({js})) ?? null))()"
        reply = await self._send(
            "script.evaluate", expression=expression, target={"context": self._tab}, awaitPromise=True
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])

    async def click(self, selector, text=None):
        """Waits for the first visible match whose text or label holds `text` to be enabled and uncovered."""
        point = await self._until(f"({_AIM})({_finding(selector, text)})", f"{selector} {text or ''} to click")
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        await self._act("pointer", [{"type": "pointerMove", **point}, *presses])

    async def type(self, selector, text):
        await self.click(selector)
        await self._act("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    async def press(self, key):
        """Such as "Enter" or "Shift+Tab"."""
        keys = [_KEYS.get(name, name) for name in key.split("+")]
        down, up = ([{"type": kind, "value": each} for each in keys] for kind in ("keyDown", "keyUp"))
        await self._act("key", down + up[::-1])

    async def wait_for_text(self, text):
        await self._until(f"Boolean({_finding('*', text)})", f"text {text!r}")

    async def wait_until(self, js):
        await self._until(js, f"truth in {js}")

    async def _begin(self):
        await self._send("session.new", capabilities={})
        await self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = (await self._send("browsingContext.create", type="tab"))["context"]

    async def _until(self, js, what):
        deadline = time.monotonic() + self._seconds
        while not (value := await self.evaluate(js)):
            if time.monotonic() > deadline:
                shown = await self.evaluate("document.body.innerText")
                raise AssertionError(f"Found no {what}. Faults: {self.faults}. The page says: {shown[:1000]}")
            await asyncio.sleep(0.05)
        return value

    async def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        await self._send("input.performActions", context=self._tab, actions=[source])

    async def _send(self, method, **params):
        number = next(self._ids)
        await self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        async with asyncio.timeout(60):
            while (message := json.loads(await self._socket.recv())).get("id") != number:
                if message.get("method") == "log.entryAdded" and message["params"]["level"] == "error":
                    self.faults.append(message["params"]["text"])
        assert message["type"] == "success", f"{method}: {message['message']}"
        return message["result"]


def _finding(selector, text):
    return f"({_FIND})({json.dumps(selector)}, {json.dumps(text)})"


async def _address(process, profile):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError, ValueError):
            port = json.loads((profile / "WebDriverBiDiServer.json").read_bytes())["ws_port"]
            return f"ws://127.0.0.1:{port}/session"
        await asyncio.sleep(0.1)
    raise RuntimeError(f"Firefox did not start:\n{(profile / 'output.log').read_text(errors='replace')[-3000:]}")


@contextlib.asynccontextmanager
async def firefox(locale="en-US", seconds=15):
    """A headless Firefox with a fresh profile. Each wait lasts at most `seconds`."""
    program = find_program("firefox-esr")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        profile, preferences = Path(folder), _PREFERENCES | {"intl.accept_languages": locale}
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
        (profile / "user.js").write_text("".join(lines))
        command = [program, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
        # Without the last, a release build ignores `services.settings.server`.
        env = os.environ | {"HOME": folder, "MOZ_CRASHREPORTER_DISABLE": "1", "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
        with (profile / "output.log").open("wb") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        try:
            async with connect(await _address(process, profile), proxy=None, max_size=None) as socket:
                page = Firefox(socket, seconds)
                await page._begin()
                yield page
        finally:
            process.terminate()
            try:
                await asyncio.to_thread(process.wait, 5)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
