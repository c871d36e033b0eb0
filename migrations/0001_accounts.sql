CREATE TABLE organisations (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    -- Holds the demo's fleet, and refuses any other telemetry.
    simulated boolean NOT NULL DEFAULT false,
    -- The operator's own.
    first boolean NOT NULL DEFAULT false,
    -- Somebody has been given a way in, so a bootstrap token no longer opens it.
    claimed boolean NOT NULL DEFAULT true,
    hides_costs boolean NOT NULL DEFAULT false,
    -- Of every amount that it has stored.
    currency text NOT NULL DEFAULT 'USD',
    -- Only what differs from the defaults.
    cost_settings jsonb NOT NULL DEFAULT '{}',
    -- The operator lets it take members from the identity provider's groups.
    single_sign_on boolean NOT NULL DEFAULT false,
    -- Null is no limit.
    requests_per_second integer,
    hosts integer,
    new_tags_per_day integer,
    concurrent_queries integer NOT NULL,
    -- The last day of UTC on which it brought new tags, and how many.
    tag_day bigint NOT NULL DEFAULT 0,
    tag_count bigint NOT NULL DEFAULT 0,
    -- The user who made it, unless the operator did.
    founded_by integer,
    created_at timestamptz NOT NULL,
    -- Nobody can reach it, and its rows are being removed.
    deleted_at timestamptz
);

CREATE UNIQUE INDEX ON organisations (simulated) WHERE first;

CREATE TABLE users (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email text NOT NULL UNIQUE,
    password_hash text,
    -- Who they are at the identity provider.
    issuer text,
    subject text,
    created_at timestamptz NOT NULL,
    UNIQUE (issuer, subject)
);

CREATE TABLE members (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    user_id integer NOT NULL REFERENCES users ON DELETE CASCADE,
    role text NOT NULL CHECK (role IN ('viewer', 'member', 'admin')),
    teams text[] NOT NULL DEFAULT '{}',
    -- Set afresh from their groups at each single sign-on.
    from_groups boolean NOT NULL DEFAULT false,
    UNIQUE (user_id, organisation_id)
);

CREATE INDEX ON members (organisation_id);

CREATE TABLE group_rules (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    "group" text NOT NULL,
    role text NOT NULL CHECK (role IN ('viewer', 'member', 'admin')),
    teams text[] NOT NULL,
    UNIQUE (organisation_id, "group")
);

-- What a person chose on the pages, such as a table's columns.
CREATE TABLE preferences (
    organisation_id integer NOT NULL REFERENCES organisations,
    -- Null for the demo's visitors, who share theirs.
    user_id integer REFERENCES users ON DELETE CASCADE,
    name text NOT NULL,
    value text[] NOT NULL,
    UNIQUE NULLS NOT DISTINCT (organisation_id, user_id, name)
);

CREATE TABLE audit_entries (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    time timestamptz NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    detail jsonb NOT NULL
);

CREATE INDEX ON audit_entries (organisation_id, id);
CREATE INDEX ON audit_entries (time);

-- Guesses at passwords, by a hash of who guessed at what.
CREATE TABLE attempts (
    key bytea PRIMARY KEY,
    count integer NOT NULL,
    expires_at timestamptz NOT NULL
);

-- Secrets below are stored as their SHA-256 only.

CREATE TABLE sign_ins (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    secret_hash bytea NOT NULL UNIQUE,
    -- Null for a visitor to the demo.
    user_id integer REFERENCES users ON DELETE CASCADE,
    -- The organisation that they chose. It gives no right by itself, except to a visitor.
    chosen integer REFERENCES organisations ON DELETE SET NULL,
    -- Only then do memberships that came from groups count.
    by_provider boolean NOT NULL,
    address text NOT NULL,
    browser text NOT NULL,
    created_at timestamptz NOT NULL,
    last_seen_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE INDEX ON sign_ins (user_id);

CREATE TABLE setup_links (
    secret_hash bytea PRIMARY KEY,
    expires_at timestamptz NOT NULL
);

CREATE TABLE invitations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    email text NOT NULL,
    role text NOT NULL CHECK (role IN ('viewer', 'member', 'admin')),
    teams text[] NOT NULL,
    secret_hash bytea NOT NULL UNIQUE,
    invited_by text NOT NULL,
    expires_at timestamptz NOT NULL,
    UNIQUE (organisation_id, email)
);

CREATE TABLE tokens (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    name text NOT NULL,
    scopes text[] NOT NULL,
    team text,
    -- A personal token has no right that this member lacks, and goes when they do.
    member_id bigint REFERENCES members ON DELETE CASCADE,
    -- The only host that it may report as, and the GPUs that were found to be that host's.
    host_key text,
    host_devices text[] NOT NULL DEFAULT '{}',
    secret_hash bytea NOT NULL UNIQUE,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz,
    last_used_at timestamptz,
    UNIQUE (organisation_id, host_key)
) WITH (fillfactor = 80);

CREATE INDEX ON tokens (member_id) WHERE member_id IS NOT NULL;

-- The generated certificate authority, kept here so that every replica signs with the same one.
CREATE TABLE certificate_authority (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    certificate_pem text NOT NULL,
    key_pem text NOT NULL
);
