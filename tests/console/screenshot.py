"""Takes the README's picture of the playground.

PYTHONPATH=tests/e2e target/e2e-venv/bin/python tests/console/screenshot.py

Set LORALOOM_BIN to a release build, since the picture shows speeds.
"""

import tempfile
from pathlib import Path

from browsing import chromium, say, sign_in, watched_page
from serving import ADAPTERS, REAL_MODEL, ROOT, serve

PICTURE = ROOT / "docs" / "images" / "console.png"
SCREEN = {"viewport": {"width": 1120, "height": 640}, "device_scale_factor": 1.5}


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), REAL_MODEL, "--adapters", ADAPTERS) as server,
        chromium() as browser,
        watched_page(browser, str(server.client.http.base_url), **SCREEN) as page,
    ):
        sign_in(page, server.client, "#/playground?model=pirate&model=pirate")
        page.get_by_label("Inferred stops").first.uncheck()
        page.get_by_label("Max tokens").fill("64")
        say(page, "What is 7 + 8?")
        page.get_by_role("heading", level=1).click()
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
