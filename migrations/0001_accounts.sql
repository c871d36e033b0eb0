CREATE TABLE organisations (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    -- Holds the demo's fleet, and refuses any other telemetry.
    simulated boolean NOT NULL,
    -- Somebody has been given a way in, so a bootstrap token no longer opens it.
    claimed boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL
);

CREATE TABLE users (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email text NOT NULL UNIQUE,
    password_hash text NOT NULL,
    created_at timestamptz NOT NULL
);

-- Every member is an admin.
CREATE TABLE members (
    organisation_id integer NOT NULL REFERENCES organisations,
    user_id integer NOT NULL REFERENCES users,
    PRIMARY KEY (user_id, organisation_id)
);

-- What a person chose on the pages, such as a table's columns.
CREATE TABLE preferences (
    organisation_id integer NOT NULL REFERENCES organisations,
    -- Null for the demo's visitors, who share theirs.
    user_id integer REFERENCES users,
    name text NOT NULL,
    value text[] NOT NULL,
    UNIQUE NULLS NOT DISTINCT (organisation_id, user_id, name)
);

-- Secrets below are stored as their SHA-256 only.

CREATE TABLE sign_ins (
    secret_hash bytea PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    -- Null for a visitor to the demo.
    user_id integer REFERENCES users,
    expires_at timestamptz NOT NULL
);

CREATE TABLE setup_links (
    secret_hash bytea PRIMARY KEY,
    expires_at timestamptz NOT NULL
);

CREATE TABLE tokens (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    name text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('admin', 'agent', 'team')),
    team text CHECK ((team IS NOT NULL) = (kind = 'team')),
    secret_hash bytea NOT NULL UNIQUE,
    created_at timestamptz NOT NULL
);

-- The generated certificate authority, kept here so that every replica signs with the same one.
CREATE TABLE certificate_authority (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    certificate_pem text NOT NULL,
    key_pem text NOT NULL
);
