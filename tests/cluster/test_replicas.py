"""Two replicas on a real Postgres, S3 store and proxy. See docs/operate/replicas.md."""

import json
import shutil
import subprocess
import time
from dataclasses import replace
from threading import Event

import pytest
from lone import MODEL, command, completes, files, server
from serving import ROOT
from topology import Cluster, database, missing, rclone, s3_store, variables, wait_until
from traffic import load, stream

FILES = files("all")

pytestmark = pytest.mark.skipif(bool(missing()), reason=f"needs {', '.join(missing())}")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_store(tmp_path_factory.mktemp("s3")) as url:
        yield url


@pytest.fixture
def registry():
    with database() as url:
        yield url


@pytest.fixture
def cluster(tmp_path, s3, registry):
    with Cluster(tmp_path, MODEL, s3, registry) as cluster:
        cluster.start()
        yield cluster


def via(replica, client):
    return replace(client, http=replica.client.http)


def scores(client, model):
    reply = client.sdk().completions.create(
        model=model, prompt=[5, 6, 7], max_tokens=8, temperature=0, logprobs=0
    )
    return reply.choices[0].logprobs.token_logprobs


def clients_on_each_replica(cluster, tenant, each):
    """Makes keys until the proxy's hash has given every replica that many."""
    found = {replica.address: [] for replica in cluster.replicas}
    while min(map(len, found.values())) < each:
        key = tenant.admin("POST", f"/tenants/{tenant.tenant}/keys", json={"role": "infer"})
        client = replace(tenant, key=key["key"])
        [home] = {stream(client, "", 1).replica for _ in range(3)}
        found[home].append(client)
    return [client for clients in found.values() for client in clients[:each]]


def wait_for_more(outcomes, replica):
    now = time.monotonic()
    wait_until(
        lambda: sum(o.started > now and o.replica == replica.address for o in outcomes) >= 8,
        f"{replica.name} has served more requests",
    )


def test_a_change_through_one_replica_reaches_the_other(cluster):
    first, second = cluster.replicas
    acme = first.client.new_tenant("acme")
    acme.upload("support", FILES)
    assert scores(via(second, acme), "support") == scores(acme, "support") != scores(acme, "")

    acme.upload("support", FILES, stop=["END"])
    wait_until(lambda: stream(via(second, acme), "support", 1).version == "support/2", "it moved")

    key = acme.admin("POST", "/tenants/acme/keys", json={"role": "infer"})
    caller = replace(via(second, acme), key=key["key"])
    assert stream(caller, "support", 1).is_whole
    acme.admin("DELETE", f"/tenants/acme/keys/{key['id']}")
    wait_until(lambda: stream(caller, "support", 1).status == 401, "the key is refused")


def test_a_killed_replica_fails_only_its_own_running_requests(cluster):
    first, second = cluster.replicas
    acme = cluster.proxy.new_tenant("acme")
    via(first, acme).upload("support", FILES)
    # A dying process can still accept connections for a moment, so an instant retry may fail too.
    dead = Event()
    with load(clients_on_each_replica(cluster, acme, 4), "support", 100, dead) as outcomes:
        wait_for_more(outcomes, first)
        first.process.child.kill()
        first.process.child.wait()
        killed = time.monotonic()
        dead.set()
        wait_for_more(outcomes, second)
        cluster.start_replicas(first)
        wait_for_more(outcomes, first)

    failed = [outcome for outcome in outcomes if not outcome.is_whole]
    print(f"{len(failed)} of {len(outcomes)} requests failed")
    assert all(o.replica == first.address and o.started < killed for o in failed), failed
    assert len(failed) <= 4


def test_a_rolling_restart_fails_no_request(cluster):
    acme = cluster.proxy.new_tenant("acme")
    acme.upload("support", FILES)
    with load(clients_on_each_replica(cluster, acme, 4), "support", 100) as outcomes:
        for replica in cluster.replicas:
            wait_for_more(outcomes, replica)
            replica.process.child.terminate()
            assert replica.process.child.wait() == 0
            cluster.start_replicas(replica)
            wait_for_more(outcomes, replica)

    print(f"{len(outcomes)} requests")
    assert [outcome for outcome in outcomes if not outcome.is_whole] == []


def test_a_backup_restores_into_a_new_database_and_bucket(cluster, s3, registry, tmp_path):
    acme = cluster.proxy.new_tenant("acme")
    acme.upload("support", FILES, stop=["END"])
    acme.upload("support", FILES, stop=["FIN"])
    acme.admin("PUT", "/tenants/acme/adapters/support/aliases/prod", json={"version": 1})
    versions = acme.admin("GET", "/tenants/acme/adapters/support/versions")
    expected = scores(acme, "support@prod")

    dump, blobs = tmp_path / "registry.dump", tmp_path / "backup"
    rclone(s3, "copy", ":s3:loraloom/blobs", blobs)
    subprocess.run(["pg_dump", "--format=custom", f"--file={dump}", registry], check=True)
    rclone(s3, "copy", ":s3:loraloom/blobs", blobs)
    acme.admin("DELETE", "/tenants/acme/adapters/support/aliases/prod")
    acme.admin("DELETE", "/tenants/acme/adapters/support")
    cluster.close()

    new_bucket = {"LORALOOM_BLOB_URL": "s3://restored/blobs"}
    with database() as url, Cluster(tmp_path, MODEL, s3, url, **new_bucket) as restored:
        subprocess.run(["pg_restore", "--no-owner", f"--dbname={url}", dump], check=True)
        rclone(s3, "copy", blobs, ":s3:restored/blobs")
        restored.start()
        acme = replace(acme, http=restored.proxy.http)
        assert acme.admin("GET", "/tenants/acme/adapters/support/versions") == versions
        assert scores(acme, "support@prod") == expected


def test_a_dump_restored_for_staging_shares_the_bucket(s3, registry, tmp_path, monkeypatch):
    store = {name: it for name, it in variables("replica-1").items() if name.startswith("AWS_")}
    store["AWS_ENDPOINT_URL"] = s3
    for name, value in store.items():
        monkeypatch.setenv(name, value)

    def flags(url, prefix="shared"):
        return ["--database-url", url, "--blob-url", f"s3://loraloom/{prefix}"]

    def blobs():
        rclone(s3, "sync", "--include=*/sha256/*", ":s3:loraloom/shared", tmp_path / "listed")
        return list(tmp_path.glob("listed/*/sha256/*"))

    dump = tmp_path / "registry.dump"
    with database() as copy:
        with server(tmp_path / "live", *flags(registry)) as live:
            for name in ("qv", "all"):
                live.client.upload(name, files(name))
            key = live.client.admin("POST", "/tenants/default/keys", json={"role": "infer"})
            subprocess.run(["pg_dump", "--format=custom", f"--file={dump}", registry], check=True)
            live.client.admin("DELETE", f"/tenants/default/keys/{key['id']}")
            subprocess.run(["pg_restore", "--no-owner", f"--dbname={copy}", dump], check=True)
            with server(tmp_path / "staging", *flags(copy)) as staging:
                assert not completes(replace(staging.client, key=key["key"]), "")
                live.client.admin("DELETE", "/tenants/default/adapters/qv")
                staging.client.admin("DELETE", "/tenants/default/adapters/all")

        without = command("verify", "--json", *flags(copy, "empty"), **store)
        states = [fault["state"] for fault in json.loads(without.stdout)["faults"]]
        assert (without.returncode, states) == (9, ["missing", "missing"])
        assert len(blobs()) == 4
        for name, url, kept in [("live", registry, "all"), ("staging", copy, "qv")]:
            assert command("verify", *flags(url), **store).returncode == 0
            with server(tmp_path / name, *flags(url)) as running:
                assert completes(running.client, kept)
                running.client.admin("DELETE", f"/tenants/default/adapters/{kept}")
        assert blobs() == []


def test_a_dump_of_0_1_0_leaves_its_originals_blobs_alone(registry, tmp_path):
    """The original may still be running 0.1.0, which leaves no mark in the store."""
    stored = ROOT / "tests" / "stored" / "0.1.0" / "postgres"
    psql = ["psql", "-Xq1", "--output", tmp_path / "output", "--file", stored / "dump.sql"]
    subprocess.run([*psql, registry], check=True)
    shutil.copytree(stored / "data" / "blobs", tmp_path / "blobs")
    before = set(tmp_path.glob("blobs/*/sha256/*"))
    flags = ["--database-url", registry, "--blob-url", f"file://{tmp_path}/blobs"]
    with server(tmp_path, *flags) as staging:
        staging.client.admin("DELETE", "/tenants/acme")
    assert before <= set(tmp_path.glob("blobs/*/sha256/*"))
