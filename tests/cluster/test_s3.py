"""Blobs and imports on a real S3 store, reached through an AWS profile and a private authority."""

import json
import os
import shutil
import socket
import subprocess
from urllib.parse import urlsplit

import httpx2
import pytest
from serving import BINARY, PATIENCE_SECONDS, REFERENCE, Client, running
from topology import NGINX, SECRETS, free_ports, rclone, s3_store, wait_until

TINY = REFERENCE / "tiny" / "llama"
KEY = "admin-key-for-tests"
MISSING = [name for name in ("weed", "rclone", "openssl") if not shutil.which(name)]
MISSING += [] if NGINX else ["nginx"]
pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"this needs {', '.join(MISSING)}")


def make_certificates(folder):
    def make(name, *more):
        command = ["openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    make("authority")
    make("stranger")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    make("store", "-CA", "authority.pem", "-CAkey", "authority.key", *extensions)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A home whose AWS profiles lead to a store behind TLS, with an adapter in three forms."""
    folder = tmp_path_factory.mktemp("home")
    make_certificates(folder)
    with s3_store(tmp_path_factory.mktemp("store")) as s3:
        runs = folder / "runs"
        shutil.copytree(TINY / "adapters" / "qv", runs / "run 1")
        shutil.make_archive(runs / "run", "zip", runs / "run 1")
        shutil.copytree(TINY.parents[1] / "torch_files" / "qv", runs / "pickled")
        rclone(s3, "copy", runs, ":s3:training/default")

        (port,) = free_ports(1)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}\n"
            f"http {{ access_log off; {''.join(f'{kind}_temp_path {kind};' for kind in kinds)}\n"
            f"server {{ listen 127.0.0.1:{port} ssl; client_max_body_size 0;\n"
            "ssl_certificate store.pem; ssl_certificate_key store.key;\n"
            "location / { proxy_set_header Host $http_host;\n"
            f"proxy_pass http://{urlsplit(s3).netloc}; }} }} }}"
        )
        secret = SECRETS["S3_SECRET"]
        printed = {"Version": 1, "AccessKeyId": "loraloom", "SecretAccessKey": secret}
        (folder / "printed.json").write_text(json.dumps(printed))
        (folder / ".aws").mkdir()
        (folder / ".aws" / "credentials").write_text(
            "[default]\naws_access_key_id = loraloom\naws_secret_access_key = wrong\n"
            f"[keys]\naws_access_key_id = loraloom\naws_secret_access_key = {secret}\n"
        )
        endpoint = f"endpoint_url = https://127.0.0.1:{port}\n"
        (folder / ".aws" / "config").write_text(
            f"[default]\n{endpoint}[profile keys]\n{endpoint}[profile process]\n{endpoint}"
            f'ca_bundle = ~/authority.pem\ncredential_process = cat "{folder}/printed.json"\n'
        )
        command = [NGINX, "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
        with running(command, folder / "nginx.log"):
            wait_until(lambda: is_listening(port), "the proxy is up")
            yield folder


def command(home, data, **variables):
    """None of the caller's own AWS settings reach it."""
    variables |= {"HOME": home, "PATH": os.environ["PATH"]}
    words = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
    words += [BINARY, "serve", "--model", TINY, "--device", "cpu", "--threads", "1", "--port", "0"]
    words += ["--data-dir", data, "--admin-key", KEY, "--blob-url", "s3://loraloom/blobs"]
    return [*words, "--import-prefix", "s3://training/{tenant},s3://no-bucket"]


@pytest.mark.parametrize(
    "variables",
    [{"AWS_PROFILE": "keys", "AWS_CA_BUNDLE": "~/authority.pem"}, {"AWS_PROFILE": "process"}],
    ids=["keys", "process"],
)
def test_an_import_is_stored_and_served_after_a_restart(home, tmp_path, variables):
    def start(log):
        return running(command(home, tmp_path / "data", **variables), tmp_path / log)

    def connect(process):
        url = process.printed(r"Listening on (\S+)\s")
        return httpx2.Client(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False)

    with start("first.log") as process, connect(process) as http:
        files = {path.name: path.read_bytes() for path in (TINY / "adapters" / "qv").iterdir()}
        digest = Client(http, KEY).upload("uploaded", files)["digest"]
        for source, status in [
            ("s3://training/default/run 1", 201),
            ("s3://training/default/run.zip", 201),
            ("s3://training/default/none", 422),
            ("s3://no-bucket/run", 502),
        ]:
            reply = http.post(
                "/admin/v1/tenants/default/adapters/imported/versions",
                json={"source": source},
                headers={"Authorization": f"Bearer {KEY}"},
            )
            assert reply.status_code == status, reply.text + process.log.read_text()
            assert status != 201 or reply.json()["digest"] == digest
        http.post(
            "/admin/v1/tenants/default/adapters/pickled/versions",
            json={"source": "s3://training/default/pickled"},
            headers={"Authorization": f"Bearer {KEY}"},
        ).raise_for_status()
    assert not (tmp_path / "data" / "blobs").exists()
    with start("second.log") as process, connect(process) as http:
        sdk = Client(http, KEY).sdk()
        settings = {"prompt": "Hi", "max_tokens": 2, "temperature": 0, "logprobs": 0}
        imported = sdk.completions.create(model="imported", **settings).choices
        assert sdk.completions.create(model="pickled", **settings).choices == imported


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_PROFILE": "keys", "AWS_CA_BUNDLE": "~/stranger.pem"}, "certificate"),
        ({"AWS_CA_BUNDLE": "~/authority.pem"}, "SignatureDoesNotMatch"),
    ],
    ids=["another authority", "the default profile's wrong key"],
)
def test_a_store_that_cannot_be_used_stops_the_start(home, tmp_path, variables, cause):
    # The bundle takes the place of the system's authorities.
    words = command(home, tmp_path, SSL_CERT_FILE=home / "authority.pem", **variables)
    ended = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert ended.returncode == 1
    assert cause in ended.stderr
