"""Each page changes what it says that it changes, for the keys that may."""

import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

from browsing import confirm, drop, go_to, new_key, press, say, sign_in, stored
from playwright.sync_api import expect
from serving import REFERENCE


def test_a_key_is_offered_only_what_it_may_see(page, tenant, tiny_adapter):
    for name in ["mine", "theirs"]:
        tenant.upload(name, tiny_adapter)
    pages = page.get_by_role("navigation", name="Pages").get_by_role("link")

    page.goto("/")
    page.get_by_label("Key").fill("llk_wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("unknown, expired or revoked")

    sign_in(page, new_key(tenant, role="infer", adapters=["mine"])[0], "#/keys")
    expect(pages).to_have_text(["Playground", "API reference"])
    expect(page.get_by_label("Model").last.locator("option")).to_have_text(["base", "mine"])
    page.get_by_label("Max tokens").fill("4")
    say(page, "Hello")
    expect(page.get_by_role("article").last).to_contain_text("mine/1")
    expect(page.locator(".stop-bar")).to_have_count(0)
    press(page, "Sign out")

    scoped, key_id = new_key(tenant, role="manage", adapters=["mine"])
    sign_in(page, scoped)
    expect(pages).to_have_text(["Adapters", "Playground", "Deployments", "Keys", "API reference"])
    expect(page.locator("a.name")).to_have_text(["mine"])
    page.reload()
    go_to(page, "Deployments")
    expect(page.get_by_role("button", name="New deployment")).to_have_count(0)
    tenant.admin("DELETE", f"/tenants/{tenant.tenant}/keys/{key_id}")
    press(page, "Keys")
    expect(page.get_by_role("main")).to_contain_text("expired or been revoked")


def test_uploads_work_behind_a_proxy_prefix_and_a_refusal_names_its_cause(
    page, tenant, tiny_adapter, tmp_path
):
    folder = tmp_path / "my adapter"
    folder.mkdir()
    for name, content in tiny_adapter.items():
        (folder / name).write_bytes(content)
    archive = shutil.make_archive(str(tmp_path / "packed"), "zip", folder)
    (folder / "adapter_model.safetensors").write_bytes(b"cut off")

    def proxy(route):
        if "/llm/" in route.request.url:
            route.continue_(url=route.request.url.replace("/llm/", "/", 1))
        else:
            route.abort()

    def upload(button, path):
        with page.expect_file_chooser() as chooser:
            press(page, button)
        chooser.value.set_files(path)
        press(dialog, "Upload")

    page.route("**/*", proxy)
    dialog = page.get_by_role("dialog")
    sign_in(page, tenant, prefix="llm/")
    upload("Choose a folder", folder)
    expect(dialog.get_by_role("alert")).to_contain_text("safetensors")
    expect(dialog.get_by_label("Name")).to_have_value("my-adapter")
    press(dialog, "Cancel")
    upload("Zip or tar", archive)
    press(dialog, "Show how to call it")
    expect(page.get_by_role("region", name="Call it")).to_contain_text("/llm/v1/chat/completions")
    assert [adapter["name"] for adapter in stored(tenant, "/adapters")["data"]] == ["packed"]


def test_an_upload_passes_over_checkpoints_and_names_what_the_profile_lost(
    page, tenant, tiny_adapter, tmp_path
):
    profile = {"stop": ["A", "B"], "stop_token_ids": [7], "infer_stops": True}
    tenant.upload("out", tiny_adapter, defaults={"top_k": 5}, **profile)
    for folder in [tmp_path / "out" / "final", tmp_path / "out" / "checkpoint-500"]:
        folder.mkdir(parents=True)
        for name, content in (tiny_adapter | {"loraloom.json": b'{"stop": ["B"]}'}).items():
            (folder / name).write_bytes(content)
    sign_in(page, tenant)
    drop(page, tmp_path / "out")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("out/final/")
    expect(dialog).not_to_contain_text("checkpoint-500")
    press(dialog, "Upload")
    expect(dialog).to_contain_text('v2 lacks what v1 had: the stop "A"')
    expect(dialog).to_contain_text("Replaced by the upload: stop.")
    for field in ["stop_token_ids", "infer_stops", "defaults"]:
        expect(dialog.get_by_text("Inherited from v1")).to_contain_text(field)


def test_torchs_file_is_sent_only_where_there_is_no_safetensors_file(
    page, tenant, tiny_adapter, tmp_path
):
    folder = shutil.copytree(REFERENCE / "torch_files" / "qv", tmp_path / "out")
    (folder / "training_args.bin").write_bytes(b"never read")
    (folder / "adapter_model.safetensors").write_bytes(tiny_adapter["adapter_model.safetensors"])
    sign_in(page, tenant)
    dialog = page.get_by_role("dialog")
    drop(page, folder)
    expect(dialog).to_contain_text("adapter_model.safetensors")
    expect(dialog).not_to_contain_text(".bin")
    press(dialog, "Cancel")
    (folder / "adapter_model.safetensors").unlink()
    drop(page, folder)
    expect(dialog).to_contain_text("adapter_model.bin")
    press(dialog, "Upload")
    press(dialog, "Show how to call it")
    assert [adapter["name"] for adapter in stored(tenant, "/adapters")["data"]] == ["out"]


def test_unsaved_changes_outlive_a_declined_switch_of_tenant(page, server, tenant, tiny_adapter):
    server.client.upload("draft", tiny_adapter)
    sign_in(page, server.client, "#/adapters/draft/profile")
    page.get_by_label("Stop strings").fill("END")
    picker = page.get_by_label("Tenant", exact=True)
    # A question that nothing listens for is declined.
    picker.select_option(tenant.tenant)
    press(page, "Sign out")
    expect(picker).to_have_value("default")
    expect(page.get_by_label("Stop strings")).to_have_value("END")
    page.once("dialog", lambda question: question.accept())
    picker.select_option(tenant.tenant)
    expect(page.get_by_role("heading", level=1)).to_have_text("Adapters")


def test_moving_an_alias_warns_of_a_split_that_the_form_cannot_hold(page, tenant, tiny_adapter):
    for _ in range(3):
        tenant.upload("a", tiny_adapter)
    cases = [
        ("three", [2, 1, 1], ["v1 50% · v2 25% · v3 25%"]),
        ("fine", [999, 1], ["v1 99.9% · v2 0.1%"]),
        ("plain", [9, 1], []),
    ]
    for alias, weights, _ in cases:
        split = [{"version": n, "weight": weight} for n, weight in enumerate(weights, 1)]
        route = f"/tenants/{tenant.tenant}/adapters/a/aliases/{alias}"
        tenant.admin("PUT", route, json={"split": split})
    sign_in(page, tenant, "#/adapters/a")
    for alias, _, warnings in cases:
        press(page, f"Move @{alias}")
        notices = page.get_by_role("dialog").locator(".notice")
        expect(notices).to_have_count(len(warnings))
        assert all(warning in notices.inner_text() for warning in warnings)
        confirm(page, "Cancel")


def test_the_profile_editor_previews_as_you_type(page, tenant, tiny_adapter):
    untouched = {"eos_token_ids": [], "defaults": {"top_k": 5}}
    tenant.upload("a", tiny_adapter, stop=["a\\n\n "], infer_stops=True, **untouched)
    sign_in(page, tenant, "#/adapters/a/profile")
    prompt, stops = (page.get_by_role("region", name=name) for name in ["Prompt", "Stops"])
    expect(prompt).to_contain_text("<|im_start|>user")
    expect(page.locator(".token.special").first).to_contain_text("<|im_start|>")

    page.get_by_label("Chat template").select_option("alpaca")
    expect(prompt).to_contain_text("### Instruction:")
    expect(stops.get_by_role("row", name="### Instruction:")).to_contain_text("The chat template")
    page.get_by_label("Chat template").select_option("custom")
    page.get_by_label("Jinja").fill("{% if %}")
    expect(page.locator(".notice.bad")).to_contain_text("template")
    page.get_by_label("Chat template").select_option("alpaca")
    page.get_by_label("Infer stops").select_option("Inherited")
    page.get_by_label("Stop strings").press("Control+End")
    page.keyboard.type("\n\\nEND")
    expect(stops.get_by_role("row", name="\\nEND")).to_contain_text("A profile")

    with page.expect_event("dialog") as question:
        page.evaluate("location.hash = '#/keys'")
    question.value.dismiss()
    assert stored(tenant, "/adapters/a")["version"] == 1
    press(page, "Save")
    expect(page.get_by_role("status")).to_have_text("Saved as v2.")
    profile = {"chat_template": "alpaca", "stop": ["a\\n\n ", "\nEND"], **untouched}
    assert stored(tenant, "/adapters/a")["profile"] == profile


def test_a_canary_is_rolled_back_and_promoted(page, tenant, tiny_adapter):
    for _ in range(2):
        tenant.upload("a", tiny_adapter)
    sign_in(page, tenant, "#/adapters/a")
    dialog, traffic = page.get_by_role("dialog"), page.locator(".traffic")

    def start_canary():
        press(page, "Move @prod")
        dialog.get_by_label("Canary", exact=True).select_option("v2")
        dialog.get_by_role("slider").fill("25")
        confirm(page, "Move")
        expect(traffic).to_have_text("v1 75% · v2 25%")

    press(page, "New alias")
    dialog.get_by_label("Version").select_option("v1")
    confirm(page, "Create")
    start_canary()
    split = [{"version": 1, "weight": 75}, {"version": 2, "weight": 25}]
    assert stored(tenant, "/adapters/a/aliases/prod")["split"] == split
    press(page, "Roll back @prod")
    expect(traffic).to_have_text("v1 100%")
    start_canary()
    press(page, "Promote v2 @prod")
    expect(traffic).to_have_text("v2 100%")

    press(page, "Delete v2")
    press(dialog, "Delete")
    expect(dialog.get_by_role("alert")).to_contain_text("prod")


def test_an_operator_sets_up_a_tenant_by_keyboard_on_a_narrow_screen(page, server):
    page.set_viewport_size({"width": 360, "height": 700})
    operator = replace(server.client, tenant="acme")
    dialog = page.get_by_role("dialog")

    def activate(name):
        control = page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name))
        control.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        for _ in range(60):
            if control.evaluate("it => it === document.activeElement"):
                return page.keyboard.press("Enter")
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {name}")

    def answer(text):
        dialog.wait_for()
        page.keyboard.type(f"{text}\n")
        expect(dialog).to_have_count(0)

    sign_in(page, operator, "#/tenants")
    activate("New tenant")
    answer("acme")
    activate("Limits acme")
    answer("600")
    expect(page.get_by_role("row", name="acme")).to_contain_text("600 requests/min")
    assert stored(operator, "")["limits"]["requests_per_minute"] == 600

    activate("Keys")
    activate("New key")
    activate("Create")
    made = replace(operator, key=page.locator(".secret").inner_text())
    assert made.admin("GET", "/whoami")["tenant"] == "acme"
    page.keyboard.press("Escape")
    activate("Revoke key_")
    activate("Cancel")

    # The admin key itself can chat only as `default`.
    activate("Playground")
    activate("Create a key for one hour")
    page.get_by_label("Max tokens").fill("2")
    say(page, "Hello")
    assert stored(operator, "/usage")["data"][0]["requests"] == 1


def test_a_deployment_gets_a_stop_and_its_request_runs_as_code(page, tenant):
    sign_in(page, tenant, "#/deployments")
    press(page, "New deployment")
    page.get_by_role("dialog").get_by_label("Name").fill("shop")
    confirm(page, "Create")
    press(page, "Try shop")
    page.get_by_label("Max tokens").fill("6")
    page.get_by_label("Inferred stops").uncheck()
    question = 'It\'s "$HOME" `id` \\ é\n🙂'
    say(page, question)
    press(page, "type a stop")
    page.get_by_label("Text").fill("\\nEND")
    confirm(page, "Add")
    assert stored(tenant, "/deployments/shop")["profile"] == {"stop": ["\nEND"]}

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(page, "Copy as curl or Python")
    shown = page.locator(".answer").text_content()

    def run(language, *interpreter):
        press(page, language)
        press(page, "Copy")
        page.wait_for_function("() => !document.querySelector('dialog [aria-busy=true]')")
        command = [*interpreter, "-c", page.evaluate("navigator.clipboard.readText()")]
        variables = os.environ | {"LORALOOM_KEY": tenant.key, "NO_PROXY": "127.0.0.1"}
        done = subprocess.run(command, env=variables, capture_output=True, check=True)
        return done.stdout.decode()

    assert json.loads(run("curl", "sh"))["choices"][0]["message"]["content"] == shown
    assert run("Python", sys.executable) == f"{shown}\n"


def test_usage_shows_the_share_of_replies_cut_by_length(page, tenant, tiny_adapter):
    tenant.upload("a", tiny_adapter)
    sign_in(page, tenant, "#/usage")
    expect(page.get_by_role("main")).to_contain_text("No requests in this period")
    for stop in [[], [], [], [5]]:
        tenant.sdk().completions.create(
            model="a",
            prompt=[5, 6, 7],
            max_tokens=2,
            logit_bias={"5": 100},
            extra_body={"ignore_eos": True, "stop_token_ids": stop},
        )
    page.reload()
    row = page.get_by_role("region", name="By adapter").get_by_role("row").last
    expect(row.get_by_role("cell")).to_contain_text(["a", "4", "19", "75%"])
    for chart in ["Requests", "Cut by length", "Mean time to first token"]:
        expect(page.get_by_role("img", name=chart).locator(".series-0")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Download CSV")
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert sum(int(row["finished_length"]) for row in rows) == 3
