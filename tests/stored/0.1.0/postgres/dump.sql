--
-- PostgreSQL database dump
--

\restrict RRQvaehKiqS9FYS6Flj8o6bDacb8VW0DMJgu9jJESbIoL65D8eznE18gxSzrLzB

-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: _sqlx_migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);


--
-- Name: adapters; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.adapters (
    tenant_id text NOT NULL,
    name text NOT NULL,
    last_version bigint NOT NULL,
    last_move bigint DEFAULT 0 NOT NULL,
    pinned_at bigint
);


--
-- Name: alias_moves; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.alias_moves (
    tenant_id text NOT NULL,
    adapter text NOT NULL,
    alias text NOT NULL,
    revision bigint NOT NULL,
    split text NOT NULL,
    previous bigint,
    created_at bigint NOT NULL
);


--
-- Name: api_keys; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.api_keys (
    id text NOT NULL,
    tenant_id text NOT NULL,
    digest text NOT NULL,
    role text NOT NULL,
    scope text NOT NULL,
    expires_at bigint,
    created_at bigint NOT NULL
);


--
-- Name: audit_clock; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.audit_clock (
    id bigint NOT NULL,
    last_id bigint NOT NULL,
    CONSTRAINT audit_clock_id_check CHECK ((id = 1))
);


--
-- Name: audit_log; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.audit_log (
    id bigint NOT NULL,
    created_at bigint NOT NULL,
    tenant_id text,
    tenant_name text,
    actor text NOT NULL,
    request_id text,
    action text NOT NULL,
    target_kind text NOT NULL,
    target text NOT NULL,
    details text NOT NULL
);


--
-- Name: base_models; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.base_models (
    name text NOT NULL,
    digest text NOT NULL,
    source text NOT NULL,
    created_at bigint NOT NULL
);


--
-- Name: blob_leases; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.blob_leases (
    id text NOT NULL,
    digest text NOT NULL,
    run text NOT NULL,
    expires_at bigint NOT NULL
);


--
-- Name: blobs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.blobs (
    digest text NOT NULL,
    bytes bigint NOT NULL,
    created_at bigint NOT NULL
);


--
-- Name: deployments; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.deployments (
    tenant_id text NOT NULL,
    name text NOT NULL,
    base_model text NOT NULL,
    adapter text,
    adapter_version bigint,
    adapter_alias text,
    profile text NOT NULL,
    created_at bigint NOT NULL
);


--
-- Name: folder_imports; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.folder_imports (
    tenant_id text NOT NULL,
    adapter text NOT NULL,
    base_model text NOT NULL,
    stamp text NOT NULL,
    contents text NOT NULL
);


--
-- Name: preloads; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.preloads (
    tenant_id text NOT NULL,
    adapter text NOT NULL,
    version bigint NOT NULL,
    expires_at bigint NOT NULL
);


--
-- Name: settings; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.settings (
    name text NOT NULL,
    value text NOT NULL
);


--
-- Name: tenants; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.tenants (
    id text NOT NULL,
    name text NOT NULL,
    revision bigint NOT NULL,
    suspended bigint DEFAULT 0 NOT NULL,
    requests_per_minute bigint,
    tokens_per_minute bigint,
    concurrent_requests bigint,
    storage_bytes bigint,
    weight bigint,
    created_at bigint NOT NULL
);


--
-- Name: usage; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.usage (
    tenant_id text NOT NULL,
    day text NOT NULL,
    base_model text NOT NULL,
    adapter text NOT NULL,
    requests bigint NOT NULL,
    prompt_tokens bigint NOT NULL,
    completion_tokens bigint NOT NULL,
    finished_stop bigint NOT NULL,
    finished_length bigint NOT NULL,
    finished_tool_calls bigint NOT NULL,
    finished_cancelled bigint NOT NULL,
    finished_error bigint NOT NULL,
    first_token_us bigint NOT NULL,
    last_token_us bigint NOT NULL
);


--
-- Name: usage_writers; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.usage_writers (
    id text NOT NULL,
    last_batch bigint NOT NULL,
    written_at bigint NOT NULL
);


--
-- Name: version_files; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.version_files (
    tenant_id text NOT NULL,
    adapter text NOT NULL,
    version bigint NOT NULL,
    name text NOT NULL,
    digest text NOT NULL
);


--
-- Name: versions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.versions (
    tenant_id text NOT NULL,
    adapter text NOT NULL,
    version bigint NOT NULL,
    base_model text NOT NULL,
    base_digest text NOT NULL,
    digest text NOT NULL,
    lora_rank bigint NOT NULL,
    vocab_size bigint NOT NULL,
    profile text NOT NULL,
    warnings text NOT NULL,
    source text,
    restores bigint,
    created_at bigint NOT NULL
);


--
-- Name: weight_stamps; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.weight_stamps (
    stamp text NOT NULL,
    digest text NOT NULL
);


--
-- Data for Name: _sqlx_migrations; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public._sqlx_migrations VALUES (1, 'registry', '2026-12-25 15:16:02.987634+00', true, '\xd5a79308d44c0864e2e5a9c906268adbb7057137fe6bc2934118f73bfe5592922824a008415475ef8846b90ed5d2dc0f', 27920205);


--
-- Data for Name: adapters; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.adapters VALUES ('tenant_01a2adc5fba078562f748bab', 'folder', 1, 0, NULL);
INSERT INTO public.adapters VALUES ('tenant_01a2adc5fccf99ca968c1078', 'imported', 1, 0, NULL);
INSERT INTO public.adapters VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 4, 5, 1798211769);
INSERT INTO public.adapters VALUES ('tenant_01a2adc5fccf99ca968c1078', 'deleted', 1, 0, NULL);


--
-- Data for Name: alias_moves; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.alias_moves VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 'prod', 1, '[{"version":1,"weight":1}]', NULL, 1798211769);
INSERT INTO public.alias_moves VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 'prod', 2, '[{"version":2,"weight":1}]', 1, 1798211769);
INSERT INTO public.alias_moves VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 'canary', 3, '[{"version":2,"weight":1}]', NULL, 1798211769);
INSERT INTO public.alias_moves VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 'canary', 4, '[{"version":2,"weight":9},{"version":3,"weight":1}]', 3, 1798211769);
INSERT INTO public.alias_moves VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 'prod', 5, '[{"version":1,"weight":1}]', NULL, 1798211769);


--
-- Data for Name: api_keys; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.api_keys VALUES ('key_01a2adc5fcf8d0b3b2c6c958', 'tenant_01a2adc5fccf99ca968c1078', 'sha256:300fa209a6f9fe3e215c3a6e7f1374e01592aadb1c7e8b35ea810f1addca7270', 'infer', '{"adapters":null,"deployments":null}', 1798211768, 1798211763);
INSERT INTO public.api_keys VALUES ('key_01a2adc5fd0ca2dc7ce3400d', 'tenant_01a2adc5fccf99ca968c1078', 'sha256:ea15434344bebda06a9752d0dcd2e0526e1bbe17c5b655ad5864e50c34149701', 'manage', '{"adapters":null,"deployments":null}', NULL, 1798211763);
INSERT INTO public.api_keys VALUES ('key_01a2adc5fd15f0632e37e398', 'tenant_01a2adc5fccf99ca968c1078', 'sha256:63b9f1087a9880523b66b13f5cb5e58c0f5e0dbd9604102c78fcb636f5123f7c', 'infer', '{"adapters":null,"deployments":null}', NULL, 1798211763);
INSERT INTO public.api_keys VALUES ('key_01a2adc5fd24859af78b0eb5', 'tenant_01a2adc5fccf99ca968c1078', 'sha256:199e487cf1e68f01ea5f2e8f251430becd8d395b04c40515f2ec22b91ddfdf81', 'infer', '{"adapters":["support"],"deployments":["web"]}', 32472144000, 1798211763);
INSERT INTO public.api_keys VALUES ('key_01a2adc5fd2949fa9f0f5b0e', 'tenant_01a2adc5fccf99ca968c1078', 'sha256:529c8be1c7d15436ab212635affc0061867270a81e54fc0c8ac6037150bb380e', 'manage', '{"adapters":[],"deployments":null}', NULL, 1798211763);
INSERT INTO public.api_keys VALUES ('key_01a2adc5fd32b070a98610ac', 'tenant_01a2adc5fce209dd62923fac', 'sha256:97ac052367a2a2882d6db59ce343a26b9e68cdbd6b5e8283e75d0aba6c4e77c3', 'manage', '{"adapters":null,"deployments":null}', NULL, 1798211763);


--
-- Data for Name: audit_clock; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.audit_clock VALUES (1, 37);


--
-- Data for Name: audit_log; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.audit_log VALUES (1, 1798211763, 'tenant_01a2adc5fba078562f748bab', 'default', 'command_line', NULL, 'tenant.create', 'tenant', 'default', '{"limits":{"requests_per_minute":null,"tokens_per_minute":null,"concurrent_requests":null,"storage_bytes":null,"weight":null}}');
INSERT INTO public.audit_log VALUES (2, 1798211763, 'tenant_01a2adc5fba078562f748bab', 'default', 'command_line', NULL, 'version.create', 'adapter', 'folder', '{"version":1,"digest":"sha256:52189a126fcc6607e81574ce81052f3781ece932094c3fe12a9af789825dfb1a"}');
INSERT INTO public.audit_log VALUES (3, 1798211763, NULL, NULL, 'command_line', NULL, 'admin_key.create', 'admin_key', 'admin', '{}');
INSERT INTO public.audit_log VALUES (4, 1798211763, NULL, NULL, 'admin', '51c825dccdd776a2dfa71008f106b62f', 'admin_key.rotate', 'admin_key', 'admin', '{}');
INSERT INTO public.audit_log VALUES (5, 1798211763, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'admin', '0dca96e897c461afb0c7f1b352a01803', 'tenant.create', 'tenant', 'acme', '{"limits":{"requests_per_minute":6000,"tokens_per_minute":5000000000,"concurrent_requests":32,"storage_bytes":10737418240,"weight":3}}');
INSERT INTO public.audit_log VALUES (6, 1798211763, 'tenant_01a2adc5fce209dd62923fac', 'paused', 'admin', '0ae5dcfec8efe0b6069c309caa007982', 'tenant.create', 'tenant', 'paused', '{"limits":{"requests_per_minute":null,"tokens_per_minute":null,"concurrent_requests":null,"storage_bytes":null,"weight":null}}');
INSERT INTO public.audit_log VALUES (7, 1798211763, 'tenant_01a2adc5fcee823cd2994633', 'purged', 'admin', 'dae272c1b57156d251c5c53779b26aef', 'tenant.create', 'tenant', 'purged', '{"limits":{"requests_per_minute":null,"tokens_per_minute":null,"concurrent_requests":null,"storage_bytes":null,"weight":null}}');
INSERT INTO public.audit_log VALUES (8, 1798211763, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'admin', '1937a2e187ac10403e30a53d66491c02', 'key.create', 'key', 'key_01a2adc5fcf8d0b3b2c6c958', '{"role":"infer","expires_at":1798211768,"adapters":null,"deployments":null}');
INSERT INTO public.audit_log VALUES (9, 1798211763, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'admin', '64c6907b0a83d1c424b8e8d535ae6c08', 'key.create', 'key', 'key_01a2adc5fd0ca2dc7ce3400d', '{"role":"manage","expires_at":null,"adapters":null,"deployments":null}');
INSERT INTO public.audit_log VALUES (10, 1798211763, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'admin', '5fac4ebf55c14330bb8527e0a9e7a18f', 'key.create', 'key', 'key_01a2adc5fd15f0632e37e398', '{"role":"infer","expires_at":null,"adapters":null,"deployments":null}');
INSERT INTO public.audit_log VALUES (11, 1798211763, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'admin', 'd0084007ca9aae4d28ee5c7414cf057d', 'key.create', 'key', 'key_01a2adc5fd24859af78b0eb5', '{"role":"infer","expires_at":32472144000,"adapters":["support"],"deployments":["web"]}');
INSERT INTO public.audit_log VALUES (12, 1798211763, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'admin', '93a643aac9f27811d5ce070c636d8851', 'key.create', 'key', 'key_01a2adc5fd2949fa9f0f5b0e', '{"role":"manage","expires_at":null,"adapters":[],"deployments":null}');
INSERT INTO public.audit_log VALUES (13, 1798211763, 'tenant_01a2adc5fce209dd62923fac', 'paused', 'admin', '1b956d8e88fc2ae15b1d86c17aa496d8', 'key.create', 'key', 'key_01a2adc5fd32b070a98610ac', '{"role":"manage","expires_at":null,"adapters":null,"deployments":null}');
INSERT INTO public.audit_log VALUES (14, 1798211763, 'tenant_01a2adc5fcee823cd2994633', 'purged', 'admin', 'b63b44a56d0366cb219bd6a4d80a6a16', 'key.create', 'key', 'key_01a2adc5fd3f9986e2017081', '{"role":"manage","expires_at":null,"adapters":null,"deployments":null}');
INSERT INTO public.audit_log VALUES (15, 1798211763, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'admin', 'f20c62763d560dcf964185e4ef631c1f', 'key.create', 'key', 'key_01a2adc5fd4cb7f87c0b170e', '{"role":"manage","expires_at":null,"adapters":null,"deployments":null}');
INSERT INTO public.audit_log VALUES (16, 1798211763, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'admin', '7bcbc4da2e5a409b36acf2487a4edb3a', 'key.delete', 'key', 'key_01a2adc5fd4cb7f87c0b170e', '{}');
INSERT INTO public.audit_log VALUES (17, 1798211763, 'tenant_01a2adc5fce209dd62923fac', 'paused', 'admin', '23b583f2509aeb0ec163034a26dc3fbb', 'tenant.update', 'tenant', 'paused', '{"limits":{"requests_per_minute":null,"tokens_per_minute":null,"concurrent_requests":null,"storage_bytes":null,"weight":null},"suspended":true}');
INSERT INTO public.audit_log VALUES (18, 1798211763, 'tenant_01a2adc5fcee823cd2994633', 'purged', 'admin', '1621d0789196deead635fe69f729f8b7', 'tenant.delete', 'tenant', 'purged', '{}');
INSERT INTO public.audit_log VALUES (19, 1798211768, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', '70d545174b41ef4a5f187fadaac212e4', 'version.create', 'adapter', 'support', '{"version":1,"digest":"sha256:52189a126fcc6607e81574ce81052f3781ece932094c3fe12a9af789825dfb1a"}');
INSERT INTO public.audit_log VALUES (20, 1798211768, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', '37d141540c3c14c978e504fca0e207e2', 'version.create', 'adapter', 'support', '{"version":2,"digest":"sha256:ac7307cb37c0179e83aea5ff4465738877842390acb13cc313938ea37c6e7a82"}');
INSERT INTO public.audit_log VALUES (21, 1798211768, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', '78a8668e532bfb0b094489ae5dd1ee11', 'adapter.patch', 'adapter', 'support', '{"version":3,"digest":"sha256:ac7307cb37c0179e83aea5ff4465738877842390acb13cc313938ea37c6e7a82"}');
INSERT INTO public.audit_log VALUES (22, 1798211768, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', 'c63c8e15964c472d31b0cc4a602ac419', 'adapter.rollback', 'adapter', 'support', '{"version":4,"digest":"sha256:52189a126fcc6607e81574ce81052f3781ece932094c3fe12a9af789825dfb1a","restores":1}');
INSERT INTO public.audit_log VALUES (23, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', '8169faf37c958bf589c0618e47395388', 'version.create', 'adapter', 'imported', '{"version":1,"digest":"sha256:52189a126fcc6607e81574ce81052f3781ece932094c3fe12a9af789825dfb1a"}');
INSERT INTO public.audit_log VALUES (24, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', '18f1956be93ca09016496843e6d8759f', 'deployment.put', 'deployment', 'newest', '{"base_model":"owner/base","adapter":"support"}');
INSERT INTO public.audit_log VALUES (25, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', 'ca22e504e6f320872ceb7d29082c3cf8', 'deployment.put', 'deployment', 'fixed', '{"base_model":"owner/base","adapter":"support/2"}');
INSERT INTO public.audit_log VALUES (26, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', '0598ca6c39526b9f85035abc86b54fe2', 'alias.put', 'adapter', 'support', '{"alias":"prod","split":[{"version":1,"weight":1}],"revision":1}');
INSERT INTO public.audit_log VALUES (27, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', 'aadcb69247635191a0508887a56b6a91', 'alias.put', 'adapter', 'support', '{"alias":"prod","split":[{"version":2,"weight":1}],"revision":2}');
INSERT INTO public.audit_log VALUES (28, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', '2b3720f77139b81f82354f108c5fed36', 'alias.put', 'adapter', 'support', '{"alias":"canary","split":[{"version":2,"weight":1}],"revision":3}');
INSERT INTO public.audit_log VALUES (29, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', 'e1237b09cb18d202f2725a002f267ec6', 'alias.put', 'adapter', 'support', '{"alias":"canary","split":[{"version":2,"weight":9},{"version":3,"weight":1}],"revision":4}');
INSERT INTO public.audit_log VALUES (30, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', 'da04bd232532807f1385fbb66ff2ace7', 'alias.rollback', 'adapter', 'support', '{"alias":"prod","split":[{"version":1,"weight":1}],"revision":5}');
INSERT INTO public.audit_log VALUES (31, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', 'dab95ec3959d3f4cd4381e22ac133399', 'deployment.put', 'deployment', 'web', '{"base_model":"owner/base","adapter":"support@prod"}');
INSERT INTO public.audit_log VALUES (32, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', 'af878e35765864ec06e3943e5e41278a', 'deployment.put', 'deployment', 'plain', '{"base_model":"owner/base","adapter":null}');
INSERT INTO public.audit_log VALUES (33, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', '521d734f9bf5d412f1161c65cbf0f789', 'deployment.put', 'deployment', 'base', '{"base_model":"owner/base","adapter":null}');
INSERT INTO public.audit_log VALUES (34, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', '08e8668ad7d8156b82ade575e80bd219', 'pin.put', 'adapter', 'support', '{}');
INSERT INTO public.audit_log VALUES (35, 1798211769, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', 'aac992e98da57f80fd558689cc4e2801', 'version.preload', 'adapter', 'support', '{"version":3}');
INSERT INTO public.audit_log VALUES (36, 1798211770, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', '5e66d73a5795b4cd1e38cf4ecd0e5bf7', 'version.create', 'adapter', 'deleted', '{"version":1,"digest":"sha256:f98e8ccfef977e043f9d2f50a609ba69587b6ab4541a69e7ad695f884d7f4731"}');
INSERT INTO public.audit_log VALUES (37, 1798211770, 'tenant_01a2adc5fccf99ca968c1078', 'acme', 'key_01a2adc5fd0ca2dc7ce3400d', 'f39eb44a2584a716536d430c2ddb4da8', 'adapter.delete', 'adapter', 'deleted', '{}');


--
-- Data for Name: base_models; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.base_models VALUES ('owner/base', 'sha256:c826ae022f892574b02ff33b6bf38894a55a10ab8441495807ad5e9dbf8a65b5', 'model', 1798211763);


--
-- Data for Name: blob_leases; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.blob_leases VALUES ('lease_1', 'sha256:8f7bfa3ec46527127627d6c1cbd365271133e520033db249ecfe0ad7fd4425df', 'crashed', 3601);


--
-- Data for Name: blobs; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.blobs VALUES ('sha256:43dd6e6cdf20031d3ad09b3b6b4657088d42406ea3832f0a29fbb0771f0e336a', 190, 1798211768);
INSERT INTO public.blobs VALUES ('sha256:5517c72859ada03d4fea2b2df397bb94f4767670d769d4940e4fd3eac9e089dc', 1171, 1798211768);
INSERT INTO public.blobs VALUES ('sha256:873b5a7baf690dd42cad355534fb7eeb4f72277ebc57a8c45b02a08fb132514e', 88072, 1798211768);
INSERT INTO public.blobs VALUES ('sha256:8f6e592ce41665629774f19dfb3e01818e08eac75322c46044121963e7bb3071', 190, 1798211768);
INSERT INTO public.blobs VALUES ('sha256:5815d2b846726a5f750e7a860e4654474c4fceb665de95dcf6c5d8c54708d638', 14856, 1798211763);
INSERT INTO public.blobs VALUES ('sha256:17b0f71d2634ceee63988b08e0f2a5531ab5d34b16d5a5909a68b5c65e5c7d15', 1108, 1798211763);
INSERT INTO public.blobs VALUES ('sha256:8f7bfa3ec46527127627d6c1cbd365271133e520033db249ecfe0ad7fd4425df', 30, 1);


--
-- Data for Name: deployments; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.deployments VALUES ('tenant_01a2adc5fccf99ca968c1078', 'newest', 'owner/base', 'support', NULL, NULL, '{"chat_template":"chatml","tool_format":"hermes","reasoning_format":"think"}', 1798211769);
INSERT INTO public.deployments VALUES ('tenant_01a2adc5fccf99ca968c1078', 'fixed', 'owner/base', 'support', 2, NULL, '{"chat_template":"chatml","tool_format":"mistral","reasoning_format":"mistral"}', 1798211769);
INSERT INTO public.deployments VALUES ('tenant_01a2adc5fccf99ca968c1078', 'web', 'owner/base', 'support', NULL, 'prod', '{}', 1798211769);
INSERT INTO public.deployments VALUES ('tenant_01a2adc5fccf99ca968c1078', 'plain', 'owner/base', NULL, NULL, NULL, '{"chat_template":"{% for message in messages %}{{ message.content }}{% endfor %}","stop":["END","\nUser:","it''s \\ \"終\" 🏴"],"stop_token_ids":[320],"eos_token_ids":[321,322],"infer_stops":false,"special_tokens_in_content":true,"tool_format":"llama3","reasoning_format":"none","defaults":{"temperature":0.3,"top_p":0.9,"top_k":40,"min_p":0.05,"repetition_penalty":1.1,"presence_penalty":0.2,"frequency_penalty":-0.4,"max_tokens":5}}', 1798211769);
INSERT INTO public.deployments VALUES ('tenant_01a2adc5fccf99ca968c1078', 'base', 'owner/base', NULL, NULL, NULL, '{"stop":["BASE"]}', 1798211763);


--
-- Data for Name: folder_imports; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.folder_imports VALUES ('tenant_01a2adc5fba078562f748bab', 'folder', 'owner/base', 'sha256:ba75c2ba80731c5d4d6848389ded9ba3f565bb23927f53d84fd2ff5f092672bc', 'sha256:52189a126fcc6607e81574ce81052f3781ece932094c3fe12a9af789825dfb1a');


--
-- Data for Name: preloads; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.preloads VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 3, 1798212369);


--
-- Data for Name: settings; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.settings VALUES ('registry_id', 'registry_01a2adc5fb6be569dde3554e');
INSERT INTO public.settings VALUES ('admin_key_digest', 'sha256:62df8df0317994f12dd987739ccff002b23d62b53a61ea49b8277271fc4f2668');


--
-- Data for Name: tenants; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.tenants VALUES ('tenant_01a2adc5fba078562f748bab', 'default', 3, 0, NULL, NULL, NULL, NULL, NULL, 1798211763);
INSERT INTO public.tenants VALUES ('tenant_01a2adc5fce209dd62923fac', 'paused', 2, 1, NULL, NULL, NULL, NULL, NULL, 1798211763);
INSERT INTO public.tenants VALUES ('tenant_01a2adc5fccf99ca968c1078', 'acme', 26, 0, 6000, 5000000000, 32, 10737418240, 3, 1798211763);


--
-- Data for Name: usage; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.usage VALUES ('tenant_01a2adc5fccf99ca968c1078', '2026-12-25', 'owner/base', '', 1, 3, 2, 0, 1, 0, 0, 0, 15046, 15125);
INSERT INTO public.usage VALUES ('tenant_01a2adc5fccf99ca968c1078', '2026-12-25', 'owner/base', 'support', 4, 315, 306, 4, 5, 3, 2, 0, 869072, 1067275);
INSERT INTO public.usage VALUES ('tenant_01a2adc5fccf99ca968c1078', '2026-12-25', 'owner/base', 'deleted', 1, 0, 0, 0, 0, 0, 0, 1, 0, 0);


--
-- Data for Name: usage_writers; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.usage_writers VALUES ('writer_01a2adc5fbc2dd9b55b5a4c4', 2, 1798211770);


--
-- Data for Name: version_files; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.version_files VALUES ('tenant_01a2adc5fba078562f748bab', 'folder', 1, 'adapter_config.json', 'sha256:17b0f71d2634ceee63988b08e0f2a5531ab5d34b16d5a5909a68b5c65e5c7d15');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fba078562f748bab', 'folder', 1, 'adapter_model.safetensors', 'sha256:5815d2b846726a5f750e7a860e4654474c4fceb665de95dcf6c5d8c54708d638');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 1, 'adapter_config.json', 'sha256:17b0f71d2634ceee63988b08e0f2a5531ab5d34b16d5a5909a68b5c65e5c7d15');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 1, 'adapter_model.safetensors', 'sha256:5815d2b846726a5f750e7a860e4654474c4fceb665de95dcf6c5d8c54708d638');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 2, 'adapter_config.json', 'sha256:5517c72859ada03d4fea2b2df397bb94f4767670d769d4940e4fd3eac9e089dc');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 2, 'adapter_model.safetensors', 'sha256:873b5a7baf690dd42cad355534fb7eeb4f72277ebc57a8c45b02a08fb132514e');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 2, 'additional_chat_templates/tool_use.jinja', 'sha256:8f6e592ce41665629774f19dfb3e01818e08eac75322c46044121963e7bb3071');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 2, 'chat_template.jinja', 'sha256:43dd6e6cdf20031d3ad09b3b6b4657088d42406ea3832f0a29fbb0771f0e336a');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 3, 'adapter_config.json', 'sha256:5517c72859ada03d4fea2b2df397bb94f4767670d769d4940e4fd3eac9e089dc');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 3, 'adapter_model.safetensors', 'sha256:873b5a7baf690dd42cad355534fb7eeb4f72277ebc57a8c45b02a08fb132514e');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 3, 'additional_chat_templates/tool_use.jinja', 'sha256:8f6e592ce41665629774f19dfb3e01818e08eac75322c46044121963e7bb3071');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 3, 'chat_template.jinja', 'sha256:43dd6e6cdf20031d3ad09b3b6b4657088d42406ea3832f0a29fbb0771f0e336a');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 4, 'adapter_config.json', 'sha256:17b0f71d2634ceee63988b08e0f2a5531ab5d34b16d5a5909a68b5c65e5c7d15');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 4, 'adapter_model.safetensors', 'sha256:5815d2b846726a5f750e7a860e4654474c4fceb665de95dcf6c5d8c54708d638');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'imported', 1, 'adapter_config.json', 'sha256:17b0f71d2634ceee63988b08e0f2a5531ab5d34b16d5a5909a68b5c65e5c7d15');
INSERT INTO public.version_files VALUES ('tenant_01a2adc5fccf99ca968c1078', 'imported', 1, 'adapter_model.safetensors', 'sha256:5815d2b846726a5f750e7a860e4654474c4fceb665de95dcf6c5d8c54708d638');


--
-- Data for Name: versions; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.versions VALUES ('tenant_01a2adc5fba078562f748bab', 'folder', 1, 'owner/base', 'sha256:c826ae022f892574b02ff33b6bf38894a55a10ab8441495807ad5e9dbf8a65b5', 'sha256:52189a126fcc6607e81574ce81052f3781ece932094c3fe12a9af789825dfb1a', 3, 323, '{}', '["adapter_config.json names the base model `llama`, but this server serves `owner/base`"]', NULL, NULL, 1798211763);
INSERT INTO public.versions VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 1, 'owner/base', 'sha256:c826ae022f892574b02ff33b6bf38894a55a10ab8441495807ad5e9dbf8a65b5', 'sha256:52189a126fcc6607e81574ce81052f3781ece932094c3fe12a9af789825dfb1a', 3, 323, '{"stop":["END"]}', '["adapter_config.json names the base model `llama`, but this server serves `owner/base`"]', NULL, NULL, 1798211768);
INSERT INTO public.versions VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 2, 'owner/base', 'sha256:c826ae022f892574b02ff33b6bf38894a55a10ab8441495807ad5e9dbf8a65b5', 'sha256:ac7307cb37c0179e83aea5ff4465738877842390acb13cc313938ea37c6e7a82', 40, 323, '{"stop":["END"]}', '["adapter_config.json names the base model `llama`, but this server serves `owner/base`"]', NULL, NULL, 1798211768);
INSERT INTO public.versions VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 3, 'owner/base', 'sha256:c826ae022f892574b02ff33b6bf38894a55a10ab8441495807ad5e9dbf8a65b5', 'sha256:ac7307cb37c0179e83aea5ff4465738877842390acb13cc313938ea37c6e7a82', 40, 323, '{"chat_template":"{% for message in messages %}{{ message.content }}{% endfor %}","stop":["END","\nUser:","it''s \\ \"終\" 🏴"],"stop_token_ids":[320],"eos_token_ids":[321,322],"infer_stops":false,"special_tokens_in_content":true,"tool_format":"llama3","reasoning_format":"none","defaults":{"temperature":0.3,"top_p":0.9,"top_k":40,"min_p":0.05,"repetition_penalty":1.1,"presence_penalty":0.2,"frequency_penalty":-0.4,"max_tokens":5}}', '["adapter_config.json names the base model `llama`, but this server serves `owner/base`"]', NULL, NULL, 1798211768);
INSERT INTO public.versions VALUES ('tenant_01a2adc5fccf99ca968c1078', 'support', 4, 'owner/base', 'sha256:c826ae022f892574b02ff33b6bf38894a55a10ab8441495807ad5e9dbf8a65b5', 'sha256:52189a126fcc6607e81574ce81052f3781ece932094c3fe12a9af789825dfb1a', 3, 323, '{"stop":["END"]}', '["adapter_config.json names the base model `llama`, but this server serves `owner/base`"]', NULL, 1, 1798211768);
INSERT INTO public.versions VALUES ('tenant_01a2adc5fccf99ca968c1078', 'imported', 1, 'owner/base', 'sha256:c826ae022f892574b02ff33b6bf38894a55a10ab8441495807ad5e9dbf8a65b5', 'sha256:52189a126fcc6607e81574ce81052f3781ece932094c3fe12a9af789825dfb1a', 3, 323, '{}', '["adapter_config.json names the base model `llama`, but this server serves `owner/base`"]', 'hf://owner/adapter@0123456789abcdef0123456789abcdef01234567', NULL, 1798211769);


--
-- Data for Name: weight_stamps; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.weight_stamps VALUES ('sha256:f2ecef4ddbe599752283182eb8c59789897ce3c9630b09c7de38809db09b8c1b', 'sha256:c826ae022f892574b02ff33b6bf38894a55a10ab8441495807ad5e9dbf8a65b5');


--
-- Name: _sqlx_migrations _sqlx_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);


--
-- Name: adapters adapters_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.adapters
    ADD CONSTRAINT adapters_pkey PRIMARY KEY (tenant_id, name);


--
-- Name: alias_moves alias_moves_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.alias_moves
    ADD CONSTRAINT alias_moves_pkey PRIMARY KEY (tenant_id, adapter, alias, revision);


--
-- Name: api_keys api_keys_digest_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_digest_key UNIQUE (digest);


--
-- Name: api_keys api_keys_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_pkey PRIMARY KEY (id);


--
-- Name: audit_clock audit_clock_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.audit_clock
    ADD CONSTRAINT audit_clock_pkey PRIMARY KEY (id);


--
-- Name: audit_log audit_log_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.audit_log
    ADD CONSTRAINT audit_log_pkey PRIMARY KEY (id);


--
-- Name: base_models base_models_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.base_models
    ADD CONSTRAINT base_models_pkey PRIMARY KEY (name);


--
-- Name: blob_leases blob_leases_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.blob_leases
    ADD CONSTRAINT blob_leases_pkey PRIMARY KEY (id, digest);


--
-- Name: blobs blobs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (digest);


--
-- Name: deployments deployments_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.deployments
    ADD CONSTRAINT deployments_pkey PRIMARY KEY (tenant_id, name);


--
-- Name: folder_imports folder_imports_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.folder_imports
    ADD CONSTRAINT folder_imports_pkey PRIMARY KEY (tenant_id, adapter);


--
-- Name: preloads preloads_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.preloads
    ADD CONSTRAINT preloads_pkey PRIMARY KEY (tenant_id, adapter, version);


--
-- Name: settings settings_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (name);


--
-- Name: tenants tenants_name_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.tenants
    ADD CONSTRAINT tenants_name_key UNIQUE (name);


--
-- Name: tenants tenants_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.tenants
    ADD CONSTRAINT tenants_pkey PRIMARY KEY (id);


--
-- Name: usage usage_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.usage
    ADD CONSTRAINT usage_pkey PRIMARY KEY (tenant_id, day, base_model, adapter);


--
-- Name: usage_writers usage_writers_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.usage_writers
    ADD CONSTRAINT usage_writers_pkey PRIMARY KEY (id);


--
-- Name: version_files version_files_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.version_files
    ADD CONSTRAINT version_files_pkey PRIMARY KEY (tenant_id, adapter, version, name);


--
-- Name: versions versions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.versions
    ADD CONSTRAINT versions_pkey PRIMARY KEY (tenant_id, adapter, version);


--
-- Name: weight_stamps weight_stamps_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.weight_stamps
    ADD CONSTRAINT weight_stamps_pkey PRIMARY KEY (stamp);


--
-- Name: api_keys_by_tenant; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX api_keys_by_tenant ON public.api_keys USING btree (tenant_id, id);


--
-- Name: audit_log_by_tenant; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX audit_log_by_tenant ON public.audit_log USING btree (tenant_id, id);


--
-- Name: version_files_by_digest; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX version_files_by_digest ON public.version_files USING btree (digest);


--
-- Name: adapters adapters_tenant_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.adapters
    ADD CONSTRAINT adapters_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES public.tenants(id) ON DELETE CASCADE;


--
-- Name: alias_moves alias_moves_tenant_id_adapter_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.alias_moves
    ADD CONSTRAINT alias_moves_tenant_id_adapter_fkey FOREIGN KEY (tenant_id, adapter) REFERENCES public.adapters(tenant_id, name) ON DELETE CASCADE;


--
-- Name: api_keys api_keys_tenant_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.api_keys
    ADD CONSTRAINT api_keys_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES public.tenants(id) ON DELETE CASCADE;


--
-- Name: blob_leases blob_leases_digest_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.blob_leases
    ADD CONSTRAINT blob_leases_digest_fkey FOREIGN KEY (digest) REFERENCES public.blobs(digest);


--
-- Name: deployments deployments_tenant_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.deployments
    ADD CONSTRAINT deployments_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES public.tenants(id) ON DELETE CASCADE;


--
-- Name: folder_imports folder_imports_tenant_id_adapter_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.folder_imports
    ADD CONSTRAINT folder_imports_tenant_id_adapter_fkey FOREIGN KEY (tenant_id, adapter) REFERENCES public.adapters(tenant_id, name) ON DELETE CASCADE;


--
-- Name: preloads preloads_tenant_id_adapter_version_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.preloads
    ADD CONSTRAINT preloads_tenant_id_adapter_version_fkey FOREIGN KEY (tenant_id, adapter, version) REFERENCES public.versions(tenant_id, adapter, version) ON DELETE CASCADE;


--
-- Name: usage usage_tenant_id_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.usage
    ADD CONSTRAINT usage_tenant_id_fkey FOREIGN KEY (tenant_id) REFERENCES public.tenants(id) ON DELETE CASCADE;


--
-- Name: version_files version_files_digest_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.version_files
    ADD CONSTRAINT version_files_digest_fkey FOREIGN KEY (digest) REFERENCES public.blobs(digest);


--
-- Name: version_files version_files_tenant_id_adapter_version_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.version_files
    ADD CONSTRAINT version_files_tenant_id_adapter_version_fkey FOREIGN KEY (tenant_id, adapter, version) REFERENCES public.versions(tenant_id, adapter, version) ON DELETE CASCADE;


--
-- Name: versions versions_tenant_id_adapter_fkey; Type: FK CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.versions
    ADD CONSTRAINT versions_tenant_id_adapter_fkey FOREIGN KEY (tenant_id, adapter) REFERENCES public.adapters(tenant_id, name) ON DELETE CASCADE;


--
-- PostgreSQL database dump complete
--

\unrestrict RRQvaehKiqS9FYS6Flj8o6bDacb8VW0DMJgu9jJESbIoL65D8eznE18gxSzrLzB

