"""Failovers, a pooler and a snapshot, on real servers. See docs/operate/storage.md."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest
from lone import call, command, completes, files, server
from own_postgres import lacking, pgbouncer, postgres
from topology import wait_until

pytestmark = pytest.mark.skipif(bool(lacking()), reason=f"needs {', '.join(lacking())}")

KEYS = "/admin/v1/tenants/default/keys"


@pytest.fixture
def primary():
    with postgres() as running:
        yield running


def new_keys(client, count):
    def status(_):
        return call(client, "POST", KEYS, json={"role": "infer"}).status_code

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(status, range(count)))


def catch_up(standby, primary):
    end = primary.sql("SELECT pg_current_wal_lsn()")
    wait_until(lambda: standby.sql(f"SELECT pg_last_wal_replay_lsn() >= '{end}'") == "t", "it has")


@pytest.mark.parametrize("old_primary", ["stops", "turns read-only"])
def test_writes_follow_a_promoted_standby(primary, old_primary, tmp_path):
    with postgres(primary, standby=True) as standby:
        hosts = f"127.0.0.1:{standby.port},127.0.0.1:{primary.port}"
        url = f"postgres://postgres@{hosts}/postgres"
        url += "?target_session_attrs=read-write" * (old_primary == "stops")
        with server(tmp_path, "--database-url", url, "--blob-url", f"file://{tmp_path}/b") as one:
            one.client.upload("support", files("qv"))
            assert new_keys(one.client, 8) == [201] * 8
            catch_up(standby, primary)
            refused = command(
                "verify", "--database-url", f"{standby.url}?target_session_attrs=primary"
            )
            assert "read-only" in refused.stderr

            if old_primary == "stops":
                primary.stop()
            else:
                # Its sessions stay open, as after a managed service's switchover.
                primary.sql("ALTER SYSTEM SET default_transaction_read_only = on")
                primary.reload()
            standby.sql("SELECT pg_promote()")
            wait_until(lambda: new_keys(one.client, 1) == [201], "it writes again")
            assert new_keys(one.client, 8) == [201] * 8
            assert standby.sql("SELECT count(*) FROM api_keys") == "17"

            # A promoted standby is no copy, so it goes on freeing the same folder.
            one.client.admin("DELETE", "/tenants/default/adapters/support")
            assert not list(tmp_path.glob("b/*/sha256/*"))


def test_a_snapshot_of_the_server_gets_blobs_of_its_own(primary, tmp_path):
    def on(database, name):
        flags = ["--database-url", database.url, "--blob-url", f"file://{tmp_path}/b"]
        return server(tmp_path / name, *flags)

    with on(primary, "live") as live:
        live.client.upload("support", files("qv"))
    with postgres(primary) as snapshot, on(snapshot, "staging") as staging:
        staging.client.admin("DELETE", "/tenants/default/adapters/support")
    primary.stop()
    primary.start()
    with on(primary, "live") as live:
        assert completes(live.client, "support")
        live.client.admin("DELETE", "/tenants/default/adapters/support")
    assert not list(tmp_path.glob("b/*/sha256/*"))


@pytest.mark.skipif(bool(lacking("pgbouncer")), reason="needs pgbouncer")
def test_replicas_work_through_pgbouncer_in_transaction_mode(primary, tmp_path):
    primary.sql("ALTER DATABASE postgres SET default_transaction_isolation = serializable")
    with pgbouncer(primary) as url, ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        flags = ["--database-url", url, "--blob-url", f"file://{tmp_path}/b"]
        starts = [server(tmp_path / name, *flags) for name in ("one", "two")]
        replicas = list(threads.map(stack.enter_context, starts))

        def work(number):
            here, there = (replicas[(number + turn) % 2].client for turn in (0, 1))
            tenant = here.new_tenant(f"t{number}")
            far = replace(tenant, http=there.http)
            for version in (1, 2):
                assert tenant.upload("support", files("qv"))["version"] == version
                assert completes(far, f"support/{version}")
                assert far.admin("GET", "/whoami")["tenant"] == f"t{number}"
            assert far.admin("GET", f"/tenants/t{number}/usage")["data"]
            here.admin("DELETE", f"/tenants/t{number}")
            wait_until(lambda: not completes(far, "support/1"), "the other replica knows")

        list(threads.map(work, range(8)))
        assert primary.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "0"
        assert not any("ERROR" in replica.process.log.read_text() for replica in replicas)
