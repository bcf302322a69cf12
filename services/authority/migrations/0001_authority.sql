-- The only clock that decisions read. Tests replace this function to steer time.
CREATE FUNCTION clock() RETURNS timestamptz LANGUAGE sql AS 'SELECT clock_timestamp()';

CREATE TABLE companies (
    id         uuid PRIMARY KEY,
    name       text NOT NULL UNIQUE,
    -- Counts the changes that may have taken a right away.
    narrowings bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT clock()
);
-- The instance itself. Its principals are its admins and Belay's own services.
INSERT INTO companies (id, name) VALUES ('00000000-0000-0000-0000-000000000000', '');

-- Runs and holds have no row: their tokens carry all that the policy needs. A removed principal keeps its row, so that
-- its name never passes to another kind.
CREATE TABLE principals (
    company_id     uuid NOT NULL REFERENCES companies,
    id             uuid PRIMARY KEY,
    name           text NOT NULL,
    kind           text NOT NULL CHECK (kind IN ('person', 'agent', 'platform', 'connector', 'service')),
    role           text CHECK (role IN ('owner', 'admin', 'operator', 'viewer')),
    oidc_subject   text,
    trust          text CHECK (trust IN ('standard', 'low')),
    responsible_id uuid,
    grants         text[] NOT NULL DEFAULT '{}',
    removed        boolean NOT NULL DEFAULT false,
    created_at     timestamptz NOT NULL DEFAULT clock(),
    UNIQUE (company_id, id),
    UNIQUE (company_id, name),
    UNIQUE (oidc_subject, company_id),
    FOREIGN KEY (company_id, responsible_id) REFERENCES principals (company_id, id),
    CONSTRAINT the_instance_has_admins_and_services CHECK (CASE company_id
        WHEN '00000000-0000-0000-0000-000000000000' THEN kind = 'service' OR role IS NOT DISTINCT FROM 'admin'
        ELSE kind <> 'service' END),
    CONSTRAINT only_people_have_roles CHECK ((kind = 'person') = (role IS NOT NULL)),
    CONSTRAINT only_people_sign_in CHECK (oidc_subject IS NULL OR (kind = 'person' AND NOT removed)),
    CONSTRAINT an_agent_is_whole CHECK (num_nulls(trust, responsible_id) = CASE kind WHEN 'agent' THEN 0 ELSE 2 END),
    CONSTRAINT grants_fit_their_holder CHECK (grants <@ CASE
        WHEN removed THEN '{}'
        WHEN role = 'operator' THEN ARRAY['runtime:manage', 'tools:manage_connections']
        WHEN kind = 'agent' THEN ARRAY['task:manage_checkouts']
        ELSE '{}' END)
);

-- The principals who are not removed, each agent with its responsible person as they are now.
CREATE VIEW current_principals AS
SELECT p.*, r.name AS responsible_name, r.role AS responsible_role, r.grants AS responsible_grants
FROM principals p LEFT JOIN principals r ON r.id = p.responsible_id AND NOT r.removed
WHERE NOT p.removed;

-- A private key is derived from its salt and a secret that is not in the database.
CREATE TABLE signing_keys (
    id         text PRIMARY KEY,
    position   bigint GENERATED ALWAYS AS IDENTITY,
    public_key bytea NOT NULL CHECK (length(public_key) = 32),
    secret_id  text NOT NULL,
    salt       uuid NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock(),
    retired    boolean NOT NULL DEFAULT false
);

-- One for each standing or scoped token. The token itself is never stored.
CREATE TABLE credentials (
    company_id   uuid NOT NULL,
    id           uuid PRIMARY KEY,
    principal_id uuid NOT NULL,
    label        text NOT NULL,
    -- Who has seen the token. Null for bootstrap.
    maker_id     uuid REFERENCES principals,
    task_ids     text[] NOT NULL,
    key_id       text NOT NULL REFERENCES signing_keys,
    created_at   timestamptz NOT NULL,
    expires_at   timestamptz NOT NULL,
    revoked      boolean NOT NULL DEFAULT false,
    FOREIGN KEY (company_id, principal_id) REFERENCES principals (company_id, id)
);
CREATE INDEX credentials_in_order ON credentials (company_id, id);
CREATE INDEX credentials_by_principal ON credentials (principal_id, id);
CREATE INDEX credentials_by_maker ON credentials (maker_id) WHERE NOT revoked;
CREATE INDEX credentials_by_age ON credentials (company_id, expires_at);

-- The credentials whose tokens work.
CREATE VIEW current_credentials AS
SELECT c.*, p.name AS principal_name, (SELECT name FROM principals WHERE id = c.maker_id) AS maker_name
FROM credentials c JOIN signing_keys k ON k.id = c.key_id JOIN principals p ON p.id = c.principal_id
WHERE NOT c.revoked AND NOT k.retired AND NOT p.removed AND c.expires_at > (SELECT clock());

-- The enums are stored as their numbers in the API.
CREATE TABLE decisions (
    company_id     uuid NOT NULL,
    id             uuid NOT NULL,
    at             timestamptz NOT NULL,
    asker          text NOT NULL,
    principal_kind integer NOT NULL,
    principal_id   text NOT NULL,
    principal_name text NOT NULL,
    operation      integer NOT NULL,
    resource       text NOT NULL,
    decision       integer NOT NULL,
    rule           text NOT NULL,
    PRIMARY KEY (company_id, id)
);
CREATE INDEX decisions_by_principal ON decisions (company_id, principal_name, id);
CREATE INDEX decisions_refused ON decisions (company_id, id) WHERE decision <> 1;
CREATE INDEX decisions_by_age ON decisions (at);

CREATE TABLE audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    company_id uuid NOT NULL,
    actor      text NOT NULL,
    change     text NOT NULL,
    subject    text NOT NULL,
    detail     text NOT NULL,
    at         timestamptz NOT NULL DEFAULT clock()
);

CREATE TABLE receipts (
    company_id  uuid NOT NULL,
    caller      text NOT NULL,
    request_id  uuid NOT NULL,
    fingerprint bytea NOT NULL,
    -- Null once what it was about is purged.
    reply       bytea,
    subject     text,
    recorded_at timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (company_id, caller, request_id)
);
CREATE INDEX receipts_by_age ON receipts (recorded_at);

-- For a while after a task's purge, the hash of what the decision log called it, since replicas write that log late.
CREATE TABLE forgotten (
    company_id uuid NOT NULL,
    digest     bytea NOT NULL,
    at         timestamptz NOT NULL DEFAULT clock(),
    PRIMARY KEY (company_id, digest)
);
