-- One schema for SQLite and Postgres: every column is TEXT or BIGINT. Times are Unix seconds, and
-- digests read `sha256:<hex>`. A released migration is never edited, since its checksum is stored.

-- `registry_id` names this registry's folder of blobs; `admin_key_digest` is the generated key's.
-- A build does not start if `required_migration` numbers a migration that it lacks.
CREATE TABLE settings (
    name  TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL
);

-- Rows refer to a tenant by id, so a new tenant inherits nothing from a deleted one of its name.
-- Every change to what a tenant owns first raises `revision`, which puts those changes in order.
-- `suspended` is 0 or 1. A null limit is no limit.
CREATE TABLE tenants (
    id                  TEXT   NOT NULL PRIMARY KEY,
    name                TEXT   NOT NULL UNIQUE,
    revision            BIGINT NOT NULL,
    suspended           BIGINT NOT NULL DEFAULT 0,
    requests_per_minute BIGINT,
    tokens_per_minute   BIGINT,
    concurrent_requests BIGINT,
    storage_bytes       BIGINT,
    weight              BIGINT,
    created_at          BIGINT NOT NULL
);

-- `scope` is a JSON object that may list `adapters` and `deployments`.
CREATE TABLE api_keys (
    id         TEXT   NOT NULL PRIMARY KEY,
    tenant_id  TEXT   NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    digest     TEXT   NOT NULL UNIQUE,
    role       TEXT   NOT NULL,
    scope      TEXT   NOT NULL,
    expires_at BIGINT,
    created_at BIGINT NOT NULL
);
CREATE INDEX api_keys_by_tenant ON api_keys (tenant_id, id);

-- The weights that each base model's name stands for.
CREATE TABLE base_models (
    name       TEXT   NOT NULL PRIMARY KEY,
    digest     TEXT   NOT NULL,
    source     TEXT   NOT NULL,
    created_at BIGINT NOT NULL
);

-- Spares hashing a base model's files again while their sizes and times stay the same.
CREATE TABLE weight_stamps (
    stamp  TEXT NOT NULL PRIMARY KEY,
    digest TEXT NOT NULL
);

-- A row outlives its adapter, so that a version number is never used twice. An adapter exists
-- while it has a version. `last_move` numbers the moves of all its aliases, for the same reason.
CREATE TABLE adapters (
    tenant_id    TEXT   NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    name         TEXT   NOT NULL,
    last_version BIGINT NOT NULL,
    last_move    BIGINT NOT NULL DEFAULT 0,
    pinned_at    BIGINT,
    PRIMARY KEY (tenant_id, name)
);

-- Never updated. `profile` is a JSON object, and `warnings` a JSON list about the weights.
-- `vocab_size` counts the base model's token ids and any that the adapter adds.
-- `base_digest` is the base model's at upload, `source` where an import came from, and `restores`
-- the version that a rollback copied.
CREATE TABLE versions (
    tenant_id   TEXT   NOT NULL,
    adapter     TEXT   NOT NULL,
    version     BIGINT NOT NULL,
    base_model  TEXT   NOT NULL,
    base_digest TEXT   NOT NULL,
    digest      TEXT   NOT NULL,
    lora_rank   BIGINT NOT NULL,
    vocab_size  BIGINT NOT NULL,
    profile     TEXT   NOT NULL,
    warnings    TEXT   NOT NULL,
    source      TEXT,
    restores    BIGINT,
    created_at  BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, adapter, version),
    FOREIGN KEY (tenant_id, adapter) REFERENCES adapters (tenant_id, name) ON DELETE CASCADE
);

-- A row is committed before its blob is written and removed after its blob is, so the blobs that a
-- crash strands can be found without listing the store.
CREATE TABLE blobs (
    digest     TEXT   NOT NULL PRIMARY KEY,
    bytes      BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);

-- Keeps a blob from being collected between its write and its version's commit. `run` names the
-- server process that uploads.
CREATE TABLE blob_leases (
    id         TEXT   NOT NULL,
    digest     TEXT   NOT NULL REFERENCES blobs (digest),
    run        TEXT   NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (id, digest)
);

CREATE TABLE version_files (
    tenant_id TEXT   NOT NULL,
    adapter   TEXT   NOT NULL,
    version   BIGINT NOT NULL,
    name      TEXT   NOT NULL,
    digest    TEXT   NOT NULL REFERENCES blobs (digest),
    PRIMARY KEY (tenant_id, adapter, version, name),
    FOREIGN KEY (tenant_id, adapter, version)
        REFERENCES versions (tenant_id, adapter, version) ON DELETE CASCADE
);
CREATE INDEX version_files_by_digest ON version_files (digest);

-- An alias is its move with the highest `revision`. `split` is a JSON list of versions and weights,
-- and `previous` the revision to which a rollback returns.
CREATE TABLE alias_moves (
    tenant_id  TEXT   NOT NULL,
    adapter    TEXT   NOT NULL,
    alias      TEXT   NOT NULL,
    revision   BIGINT NOT NULL,
    split      TEXT   NOT NULL,
    previous   BIGINT,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, adapter, alias, revision),
    FOREIGN KEY (tenant_id, adapter) REFERENCES adapters (tenant_id, name) ON DELETE CASCADE
);

-- Versions that every replica should load once.
CREATE TABLE preloads (
    tenant_id  TEXT   NOT NULL,
    adapter    TEXT   NOT NULL,
    version    BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, adapter, version),
    FOREIGN KEY (tenant_id, adapter, version)
        REFERENCES versions (tenant_id, adapter, version) ON DELETE CASCADE
);

-- The default adapter is `adapter` at `adapter_version` or `adapter_alias`, or at its newest version
-- if both are null.
CREATE TABLE deployments (
    tenant_id       TEXT   NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    name            TEXT   NOT NULL,
    base_model      TEXT   NOT NULL,
    adapter         TEXT,
    adapter_version BIGINT,
    adapter_alias   TEXT,
    profile         TEXT   NOT NULL,
    created_at      BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, name)
);

-- What a folder on the command line held when it was last imported. `stamp` covers its files'
-- sizes and times, and `contents` their bytes.
CREATE TABLE folder_imports (
    tenant_id  TEXT NOT NULL,
    adapter    TEXT NOT NULL,
    base_model TEXT NOT NULL,
    stamp      TEXT NOT NULL,
    contents   TEXT NOT NULL,
    PRIMARY KEY (tenant_id, adapter),
    FOREIGN KEY (tenant_id, adapter) REFERENCES adapters (tenant_id, name) ON DELETE CASCADE
);

-- Its one row holds the id of the last audit entry. A change locks it to take the next id and keeps
-- it until it commits, so entries become visible in order. A sequence would not promise that.
-- Under logical replication, Postgres updates no table that lacks a primary key.
CREATE TABLE audit_clock (
    id      BIGINT NOT NULL PRIMARY KEY CHECK (id = 1),
    last_id BIGINT NOT NULL
);
INSERT INTO audit_clock (id, last_id) VALUES (1, 0);

-- Replicas read new entries to learn what has changed. An entry outlives its tenant, and one about
-- the whole server has none. `details` is a JSON object.
CREATE TABLE audit_log (
    id          BIGINT NOT NULL PRIMARY KEY,
    created_at  BIGINT NOT NULL,
    tenant_id   TEXT,
    tenant_name TEXT,
    actor       TEXT   NOT NULL,
    request_id  TEXT,
    action      TEXT   NOT NULL,
    target_kind TEXT   NOT NULL,
    target      TEXT   NOT NULL,
    details     TEXT   NOT NULL
);
CREATE INDEX audit_log_by_tenant ON audit_log (tenant_id, id);

-- What each tenant used, by UTC day (`2026-01-31`) and adapter (empty for the base model). A row
-- outlives its adapter. The two times are sums over the replies that were neither cancelled nor
-- failed, in microseconds from the request's arrival.
CREATE TABLE usage (
    tenant_id           TEXT   NOT NULL REFERENCES tenants (id) ON DELETE CASCADE,
    day                 TEXT   NOT NULL,
    base_model          TEXT   NOT NULL,
    adapter             TEXT   NOT NULL,
    requests            BIGINT NOT NULL,
    prompt_tokens       BIGINT NOT NULL,
    completion_tokens   BIGINT NOT NULL,
    finished_stop       BIGINT NOT NULL,
    finished_length     BIGINT NOT NULL,
    finished_tool_calls BIGINT NOT NULL,
    finished_cancelled  BIGINT NOT NULL,
    finished_error      BIGINT NOT NULL,
    first_token_us      BIGINT NOT NULL,
    last_token_us       BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, day, base_model, adapter)
);

-- Each run of a server numbers the batches of usage that it adds. The number commits with the
-- batch, so a batch that is sent again after a lost answer is not added twice.
CREATE TABLE usage_writers (
    id         TEXT   NOT NULL PRIMARY KEY,
    last_batch BIGINT NOT NULL,
    written_at BIGINT NOT NULL
);
