"""The import check of .ci/run, on small made-up crates."""

import importlib.util
import sys
from pathlib import Path

import pytest

spec = importlib.util.spec_from_file_location(
    "imports", Path(__file__).parents[2] / ".ci/imports.py"
)
imports = sys.modules["imports"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(imports)

SOUND = {
    "engine/src/lib.rs": "mod model;\nmod worker;\npub use worker::{Stats, Worker};",
    "engine/src/model/mod.rs": "mod rope;",
    "engine/src/model/rope.rs": "",
    "engine/src/worker.rs": "use crate::model::Decoder;",
    "server/src/lib.rs": "mod api;\nmod stores;\npub use api::Server;",
    "server/src/api/mod.rs": "mod lorax;\nmod openai;",
    "server/src/api/lorax.rs": "use axum::Router;",
    "server/src/api/openai.rs": "use crate::stores::registry::Registry;",
    "server/src/stores/mod.rs": "mod hub;\nmod registry;",
    "server/src/stores/hub.rs": "use super::registry::Registry;",
    "server/src/stores/registry.rs": "use sqlx::Row;",
}


def faults(root, file, code):
    (root / "Cargo.toml").write_text('[workspace]\nmembers = ["engine", "server"]')
    for name, text in {**SOUND, file: code}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return "\n".join(imports.find_faults(root))


@pytest.mark.parametrize(
    "code",
    [
        "use crate::worker::Worker;",
        "use crate::{model::Rope, worker::{self, Worker}};",
        "use super::super::worker::Worker;",
        "use crate::Stats;",
        'fn quote() -> char { \'"\' }\nfn f() { crate::worker::run("") }',
    ],
)
def test_a_cycle_is_found_however_it_is_written(tmp_path, code):
    found = faults(tmp_path, "engine/src/model/rope.rs", code)
    assert "import cycle" in found
    assert "model -> worker (engine/src/model/rope.rs:" in found


@pytest.mark.parametrize(
    "code",
    [
        "/// See [`crate::worker::Worker`].",
        'const PATH: &str = r#"" crate::worker "#;',
        "#[cfg(test)]\nmod tests {\n    use crate::worker::Worker;\n}",
    ],
)
def test_comments_strings_and_tests_import_nothing(tmp_path, code):
    assert faults(tmp_path, "engine/src/model/rope.rs", code) == ""


@pytest.mark.parametrize(
    ("file", "code", "fault"),
    [
        ("stores/hub.rs", "use crate::api::lorax::Body;", "`stores` imports upward, from `api`"),
        ("stores/hub.rs", "use crate::Server;", "`stores` imports upward, from `api`"),
        ("stores/hub.rs", "#[derive(clap::Args)]", "must not use the library `clap`"),
        ("stores/registry.rs", "use super::hub::Hub;", "registry -> hub"),
        ("api/lorax.rs", "use super::openai::Body;", "dialect `lorax` imports from `openai`"),
        ("util.rs", "use std::fmt;", "`util` is on none of the floors"),
    ],
)
def test_the_servers_floors_are_kept(tmp_path, file, code, fault):
    assert fault in faults(tmp_path, f"server/src/{file}", code)
