"""Headless Chromium, driven as a person would: by the words on the page."""

import contextlib
import os
import re
import shutil
from typing import Any, Self

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.chromium.remote_connection import ChromiumRemoteConnection
from selenium.webdriver.common.by import By

from .net import Address
from .process import Service
from .wait import wait_until

_LISTENING = re.compile(r"started successfully on port (\d+)")
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
    "--lang=en-US",
    # Over a pipe, Chromium exits when its driver does.
    "--remote-debugging-pipe",
]
# Its own text, spaced as it reads: a cell's parts are separate elements.
_TEXT = "const text = (element) => element.innerText.replace(/\\s+/g, ' ').trim();"


class Browser(Service):
    """ChromeDriver with one window. `driver` is Selenium's."""

    def __init__(self) -> None:
        super().__init__("browser")
        self.downloads = self.directory / "downloads"
        self.env = {"HOME": str(self.directory), "TMPDIR": str(self.directory), "TZ": "UTC"}

    def command(self) -> list[str]:
        return ["chromedriver", "--port=0"]

    def is_ready(self) -> bool:
        return bool(_LISTENING.search(self.log))

    def start(self, wait: bool = True) -> Self:
        super().start()
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium") or "chromium"
        for flag in _FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        options.add_experimental_option(
            "prefs", {"download.default_directory": str(self.downloads)}
        )
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        url = f"http://127.0.0.1:{_LISTENING.findall(self.log)[-1]}"
        connection = ChromiumRemoteConnection(url, "goog", "chrome", ignore_proxy=True)
        self.driver = webdriver.Remote(connection, options=options)
        self.emulate()
        return self

    def devtools(self, command: str, **parameters: object) -> Any:
        return self.driver.execute("executeCdpCommand", {"cmd": command, "params": parameters})

    def emulate(self, width: int = 1280, height: int = 900, scheme: str = "light") -> None:
        metrics = dict(width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.devtools("Emulation.setDeviceMetricsOverride", **metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.devtools("Emulation.setEmulatedMedia", features=features)

    def run(self, script: str, *arguments: object) -> Any:
        return self.driver.execute_script(script, *arguments)

    def open(self, address: Address, place: str = "") -> None:
        """Loads the dashboard afresh."""
        self.driver.get("about:blank")
        self.driver.get(f"http://{address}/dashboard#/{place}")

    def sign_in(self, address: Address, key: str | None, place: str = "") -> None:
        self.open(address, place)
        self.type("Key", f"{key}\n")
        self.wait_text("Sign out")

    def go(self, place: str) -> None:
        self.run("location.hash = arguments[0]", f"/{place}")

    def texts(self, selector: str) -> list[str]:
        """Read all at once, so that a refresh cannot come between."""
        script = "return [...document.querySelectorAll(arguments[0])].map(text)"
        return list(self.run(_TEXT + script, selector))

    def rows(self, within: str = "main") -> list[list[str]]:
        script = """return [...document.querySelectorAll(arguments[0] + ' tbody tr')]
                        .map((row) => [...row.cells].map(text))"""
        return list(self.run(_TEXT + script, within))

    def wait_text(self, pattern: str, within: str = "body") -> None:
        """`pattern` is a regular expression."""
        try:
            wait_until(lambda: re.search(pattern, " ".join(self.texts(within))), repr(pattern))
        except AssertionError as failure:
            raise AssertionError(f"{failure}; the page says {self.texts('body')}") from None

    def find(self, xpath: str) -> Any:
        """Waits for the first that is displayed."""

        def displayed() -> Any:
            with contextlib.suppress(StaleElementReferenceException):
                found = self.driver.find_elements(By.XPATH, xpath)
                return next((element for element in found if element.is_displayed()), None)

        return wait_until(displayed, xpath)

    def click(self, words: str, within: str = "") -> None:
        """`within` is an XPath."""
        clickable = "self::a or self::button or self::label or self::summary"
        self.find(f'{within}//*[{clickable}][normalize-space() = "{words}"]').click()

    def control(self, label: str, within: str = "") -> Any:
        return self.find(f'{within}//label[span = "{label}"]/*[2]')

    def type(self, label: str, text: str, within: str = "") -> None:
        control = self.control(label, within)
        control.clear()
        control.send_keys(text)

    def choose(self, label: str, option: str) -> None:
        self.control(label).send_keys(option)

    def faults(self) -> list[str]:
        """Exceptions and policy violations since the last call; not requests that failed."""
        entries = self.driver.get_log("browser")
        return [entry["message"] for entry in entries if entry["source"] != "network"]
