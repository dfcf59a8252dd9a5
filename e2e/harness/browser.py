"""Debian's Chromium, driven by Playwright, and the `argosy ui` that it looks at."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

from . import controller, kube

# No name but the loopback address resolves, so neither a page nor the browser's own services reach another host.
FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@dataclass(frozen=True)
class Ui:
    address: str
    pid: int


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium")
    if not program:
        raise SystemExit("Chromium is missing. `e2e/install browser` installs it")
    expect.set_options(timeout=1000 * kube.TIMEOUT)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as browser:
        yield browser


@contextmanager
def checked_page(browser: Browser) -> Iterator[Page]:
    """Fails if a script does, if the page breaks its content policy, or if it asks another host for anything."""
    faults: list[str] = []
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        context.set_default_timeout(1000 * kube.TIMEOUT)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: faults.extend(re.findall(".*Content Security Policy.*", line.text)))
        page.on("request", lambda it: faults.extend({urlsplit(it.url).hostname or "127.0.0.1"} - {"127.0.0.1"}))
        yield page
    if faults:
        raise AssertionError(faults)


@contextmanager
def ui(folder: Path, *flags: str | Path, environment: dict[str, str] | None = None) -> Iterator[Ui]:
    command = [controller.our_controller().with_name("argosy").resolve(), "ui", "--no-browser", *flags]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Ui(process.stdout.readline().strip(), process.pid)
        finally:
            process.kill()


def press(page: Page, name: str) -> None:
    """Clicks the link or the button of this name."""
    page.get_by_role("link", name=name, exact=True).or_(page.get_by_role("button", name=name, exact=True)).click()


def saved(page: Page, name: str) -> str:
    """The text of the file that the link of this name downloads."""
    with page.expect_download() as download:
        press(page, name)
    return download.value.path().read_text()


def box(page: Page, step: str) -> Locator:
    return page.locator(f'.box[aria-label^="{step},"]')


def plan(page: Page, part: str) -> Locator:
    """The steps in one part of an action's preview."""
    return page.locator(f"#preview .plan.{part} b")
