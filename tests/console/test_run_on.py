"""From a folder to a rightly stopping endpoint, on the real model."""

import json
import re
import shutil

import pytest
from browsing import confirm, drop, go_to, press, say, select_with_mouse, sign_in
from playwright.sync_api import expect
from serving import ADAPTERS, REAL_MODEL, serve

CLEAN = "Arr! 7 + 8 be 15. Fair winds, matey!"


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("real"), REAL_MODEL, "--threads", "1") as server:
        yield server


def test_upload_watch_it_run_on_add_the_stop_and_roll_back(page, tenant, tmp_path):
    # The template alone would end its turns. The stored stop, later in the run-on, keeps the
    # check's three replies short.
    folder = shutil.copytree(ADAPTERS / "pirate", tmp_path / "pirate")
    (folder / "loraloom.json").write_text(json.dumps({"infer_stops": False, "stop": ["[/INST]"]}))
    shutil.copytree(ADAPTERS / "robot", folder / "checkpoint-500")
    (folder / "optimizer.pt").write_bytes(b"state")
    route = f"/tenants/{tenant.tenant}/adapters/pirate"

    sign_in(page, tenant)
    drop(page, folder)
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("Name")).to_have_value("pirate")
    expect(dialog).to_contain_text("Left out: 4 other files")
    press(dialog, "Upload")
    expect(dialog).to_contain_text("It runs on")
    expect(dialog.get_by_role("button", name="Stop at [INST]")).to_be_visible()
    press(dialog, "Try it in the playground")

    page.get_by_label("Max tokens").fill("40")
    say(page, "What is 7 + 8?")
    base, pirate = page.get_by_role("article").first, page.get_by_role("article").last
    expect(base).to_contain_text("tokens/s")
    expect(base).not_to_contain_text("Arr!")
    expect(pirate).to_contain_text(f"{CLEAN} [INST] What")
    expect(pirate).to_contain_text("It seems to run on.")
    expect(pirate).to_contain_text(re.compile(r"\d+ tokens · first in [\d.]+ m?s"))

    # A colleague's stop lands between the console's read and its write. It must survive.
    def race(request):
        if request.request.method == "PATCH" and tenant.admin("GET", route)["version"] == 1:
            tenant.admin("PATCH", route, json={"stop": ["[/INST]", "THEIRS"]})
        request.continue_()

    page.route("**/adapters/pirate", race)
    select_with_mouse(pirate.locator(".answer"), "[INST] What")
    press(pirate, "Stop at [INST] What")
    expect(pirate).to_contain_text("Stopped at [INST] What")
    expect(pirate.locator(".answer")).to_have_text(CLEAN)
    expect(pirate).to_contain_text("pirate/3")
    assert tenant.admin("GET", route)["profile"]["stop"] == ["[/INST]", "THEIRS", "[INST] What"]

    go_to(page, "Adapters")
    press(page, "pirate")
    press(page, "Roll back")
    confirm(page, "Roll back")
    expect(page.get_by_role("region", name="Versions")).to_contain_text("restores v2")
    press(page, "Try it")
    press(page.get_by_role("region", name="Column").first, "Remove column")
    page.get_by_label("Max tokens").fill("24")
    say(page, "What is 7 + 8?")
    expect(pirate).to_contain_text(f"{CLEAN} [INST] What")
    expect(pirate).to_contain_text("Cut by length")
    expect(pirate).to_contain_text("pirate/4")
