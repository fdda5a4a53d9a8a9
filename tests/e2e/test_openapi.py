"""schemathesis finds no 5xx, and no reply that /openapi.json does not describe.

OPENAPI_EXAMPLES sets the cases for each operation, and adds every schema's boundary values.
OPENAPI_SEED picks other cases.
"""

import os
import subprocess
import sys

import pytest
from serving import PATIENCE_SECONDS, REFERENCE, serve

MODEL = REFERENCE / "tiny" / "llama"
EXAMPLES = os.environ.get("OPENAPI_EXAMPLES")
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]
FOR_ADMIN = "^/(admin|metrics)"
# With names that exist, a body is read and not just answered with 404.
EXISTING = {"tenant": "default", "deployment": "prod"}
NAMED = EXISTING | {"name": "support", "alias": "stable", "version": 1}

# Each round has a server of its own, so that no delete takes what another needs. The inference
# routes get a tenant's key, since the admin key would import from any path that was made up.
ROUNDS = {
    "inference": ("manage", EXISTING, ["--exclude-path-regex", FOR_ADMIN]),
    "admin": ("admin", NAMED, ["--include-path-regex", FOR_ADMIN, "--exclude-method", "DELETE"]),
    "deletes": ("admin", EXISTING, ["--include-method", "DELETE"]),
}
if EXAMPLES:
    ROUNDS["any names"] = ("admin", {}, ["--include-path-regex", FOR_ADMIN])


def fill(admin):
    files = {path.name: path.read_bytes() for path in (MODEL / "adapters" / "qv").iterdir()}
    admin.upload("support", files)
    admin.upload("support", files, stop=["END"])
    adapter = "/tenants/default/adapters/support"
    admin.admin("PUT", f"{adapter}/aliases/stable", json={"version": 2})
    admin.admin("PUT", f"{adapter}/pin")
    admin.deploy("prod", adapter="support")


@pytest.mark.parametrize(("role", "parameters", "filters"), ROUNDS.values(), ids=ROUNDS)
def test_generated_requests_get_described_replies(tmp_path, monkeypatch, role, parameters, filters):
    # No import leaves the machine, for no S3 prefix is allowed either.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("no_proxy", "*")
    config = "".join(f"{name} = {value!r}\n" for name, value in parameters.items())
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{config}")
    # A key that is given cannot be rotated, so the run cannot lock itself out.
    flags = ["--admin-key", "admin-key-for-tests", "--threads", "1", "--max-model-len", "64"]
    with serve(tmp_path, MODEL, *flags) as server:
        admin = server.client
        fill(admin)
        key = admin.key
        if role != "admin":
            key = admin.admin("POST", "/tenants/default/keys", json={"role": role})["key"]
        options = {
            "--header": f"Authorization: Bearer {key}",
            "--checks": ",".join(CHECKS),
            "--phases": "examples,coverage,fuzzing" if EXAMPLES else "examples,fuzzing",
            "--max-examples": EXAMPLES or "2",
            "--seed": os.environ.get("OPENAPI_SEED", "1"),
            "--request-timeout": PATIENCE_SECONDS,
            "--suppress-health-check": "all",
            "--generation-database": "none",
        }
        command = [sys.executable, "-m", "schemathesis.cli", "run", *filters]
        command += [f"{name}={value}" for name, value in options.items()]
        command.append(str(admin.http.base_url.join("/openapi.json")))
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert "ERROR" not in server.process.log.read_text()
