"""Makes the README's screenshot from a real local run."""

import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from harness import browser, files

from .laptop import environment, program

PICTURE = files.E2E.parent / "docs/ui.png"


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run: list[str | Path] = [program(), "run", "--host", Path(__file__).with_suffix(".yaml")]
        subprocess.run(run, cwd=folder, env=environment(folder), capture_output=True, check=False)
        with (
            browser.ui(folder, environment=environment(folder)) as ui,
            browser.chromium() as chromium,
            browser.checked_page(chromium) as page,
        ):
            page.set_viewport_size({"width": 1560, "height": 760})
            page.goto(ui.address)
            page.get_by_role("link", name="nightly-etl").click()
            page.locator(".box.loop").click()
            expect(page.locator(".why .log")).to_contain_text("currency")
            expect(page.locator(".panel")).to_contain_text("a loop of 24")
            page.mouse.move(0, 0)
            page.screenshot(path=PICTURE)
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main()
