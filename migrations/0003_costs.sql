CREATE TABLE prices (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    -- Host tags, and `model`, that a device must all have.
    selectors jsonb NOT NULL,
    micros_per_gpu_hour bigint NOT NULL CHECK (micros_per_gpu_hour >= 0),
    -- For owned hardware, what that price was worked out from.
    owned jsonb,
    -- It yields to every other price.
    fallback boolean NOT NULL,
    starts_at timestamptz,
    ends_at timestamptz CHECK (ends_at > starts_at),
    created_at timestamptz NOT NULL
);

CREATE INDEX ON prices (organisation_id);

-- Like prices, the four tables below apply when a query runs.

-- No GPU can match two at one time.
CREATE TABLE commitments (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    name text NOT NULL,
    selectors jsonb NOT NULL,
    gpus integer NOT NULL CHECK (gpus > 0),
    micros_per_gpu_hour bigint NOT NULL CHECK (micros_per_gpu_hour >= 0),
    starts_at timestamptz NOT NULL,
    ends_at timestamptz NOT NULL CHECK (ends_at > starts_at)
);

CREATE INDEX ON commitments (organisation_id);

-- Tags for the hosts of this name, where their agents send none with the same key.
CREATE TABLE assigned_tags (
    organisation_id integer NOT NULL REFERENCES organisations,
    host text NOT NULL,
    tags jsonb NOT NULL,
    PRIMARY KEY (organisation_id, host)
);

CREATE TABLE team_rules (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    key text NOT NULL CHECK (key IN ('user', 'namespace', 'account')),
    value text NOT NULL,
    team text NOT NULL,
    starts_at timestamptz
);

CREATE INDEX ON team_rules (organisation_id);

CREATE TABLE carbon_factors (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    provider text,
    region text,
    pue double precision NOT NULL,
    grams_per_kwh double precision NOT NULL,
    UNIQUE NULLS NOT DISTINCT (organisation_id, provider, region)
);

CREATE TABLE budgets (
    organisation_id integer NOT NULL REFERENCES organisations,
    team text NOT NULL,
    monthly_cents bigint NOT NULL CHECK (monthly_cents > 0),
    -- GPUs that the team may borrow once it is spent. Null is no limit.
    borrow_limit integer,
    -- As of the last review.
    outlook jsonb,
    -- Unix seconds. Zero once it has been changed.
    reviewed_at bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (organisation_id, team)
);

CREATE TABLE closed_months (
    organisation_id integer NOT NULL REFERENCES organisations,
    -- Its first day.
    month date NOT NULL,
    -- Its days, the settings of the time, and who closed it.
    closing jsonb NOT NULL,
    -- The corrections to earlier months that it took in, by month and key.
    booked jsonb NOT NULL,
    -- Its lines as they would be now, by key, and a digest of what they were worked out from.
    revised jsonb NOT NULL,
    revised_for text NOT NULL,
    PRIMARY KEY (organisation_id, month)
);

-- A closed month by one tag. These rows never change.
CREATE TABLE closed_statements (
    organisation_id integer NOT NULL,
    month date NOT NULL,
    key text NOT NULL,
    -- Each line's total, which is all that adjustments need.
    totals jsonb NOT NULL,
    entries jsonb NOT NULL,
    PRIMARY KEY (organisation_id, month, key),
    FOREIGN KEY (organisation_id, month) REFERENCES closed_months ON DELETE CASCADE
);

-- Imported jobs. The last four arrays run side by side.
CREATE TABLE traces (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    name text NOT NULL,
    created_at timestamptz NOT NULL,
    job_count integer NOT NULL,
    -- Where the file had start times.
    observed_wait_minutes double precision,
    teams text[] NOT NULL,
    -- Places in `teams`, from 0.
    job_teams integer[] NOT NULL,
    submitted_ms bigint[] NOT NULL,
    duration_ms bigint[] NOT NULL,
    gpus integer[] NOT NULL,
    UNIQUE (organisation_id, name)
);

CREATE TABLE what_ifs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    question jsonb NOT NULL,
    state text NOT NULL CHECK (state IN ('queued', 'running', 'done', 'failed', 'cancelled')),
    progress_percent integer NOT NULL DEFAULT 0,
    outcome jsonb,
    failure text,
    asked_by text NOT NULL,
    asked_at timestamptz NOT NULL,
    -- A server that takes it up counts this up, and then keeps `alive_at` fresh.
    attempts integer NOT NULL DEFAULT 0,
    alive_at timestamptz
);

CREATE INDEX ON what_ifs (organisation_id, id);
CREATE INDEX ON what_ifs (id) WHERE state IN ('queued', 'running');
