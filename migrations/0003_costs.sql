CREATE TABLE prices (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    -- Host tags, and `model`, that a device must all have.
    selectors jsonb NOT NULL,
    micros_per_gpu_hour bigint NOT NULL CHECK (micros_per_gpu_hour >= 0),
    starts_at timestamptz,
    ends_at timestamptz CHECK (ends_at > starts_at),
    created_at timestamptz NOT NULL
);

CREATE INDEX ON prices (organisation_id);

-- Like prices, the two tables below apply when a query runs.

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
