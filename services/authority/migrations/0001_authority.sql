-- The only clock that decisions read. Tests replace this function to steer time.
CREATE FUNCTION clock() RETURNS timestamptz LANGUAGE sql AS 'SELECT clock_timestamp()';

CREATE TABLE companies (
    id         uuid PRIMARY KEY,
    name       text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT clock()
);

-- Runs and holds have no row: their tokens carry all that the policy needs.
CREATE TABLE principals (
    id         uuid PRIMARY KEY,
    company_id uuid REFERENCES companies,
    kind       text NOT NULL CHECK (kind IN ('person', 'platform', 'service')),
    name       text NOT NULL,
    role       text CHECK (role IN ('owner', 'admin', 'operator', 'viewer')),
    created_at timestamptz NOT NULL DEFAULT clock(),
    CONSTRAINT only_services_have_no_company CHECK ((kind = 'service') = (company_id IS NULL)),
    CONSTRAINT only_people_have_roles CHECK ((kind = 'person') = (role IS NOT NULL))
);
CREATE UNIQUE INDEX principals_by_name ON principals (coalesce(company_id::text, ''), kind, name);

-- A standing token names its credential. The token itself is never stored.
CREATE TABLE credentials (
    id           uuid PRIMARY KEY,
    principal_id uuid NOT NULL REFERENCES principals,
    created_at   timestamptz NOT NULL DEFAULT clock(),
    revoked_at   timestamptz
);
CREATE INDEX credentials_by_principal ON credentials (principal_id);

-- Public halves only. The private key is a file that only the authority service reads.
CREATE TABLE signing_keys (
    id         text PRIMARY KEY,
    public_key bytea NOT NULL CHECK (length(public_key) = 32),
    created_at timestamptz NOT NULL DEFAULT clock()
);

CREATE TABLE audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    company_id uuid,
    actor      text NOT NULL,
    change     text NOT NULL,
    subject    text NOT NULL,
    at         timestamptz NOT NULL DEFAULT clock()
);
