-- What a workload does to one model of GPU. Its runs have one name, so this carries over between them.
CREATE TABLE profiles (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    name text NOT NULL,
    model text NOT NULL,
    -- A key for each source, which only that source writes.
    sources jsonb NOT NULL,
    -- It has more than live counters, and is kept until it is deleted.
    is_uploaded boolean NOT NULL,
    updated_at timestamptz NOT NULL,
    UNIQUE (organisation_id, name, model)
);

CREATE INDEX ON profiles (organisation_id, is_uploaded, updated_at);

-- How a workload fared beside another, by its own reports.
CREATE TABLE pairings (
    organisation_id integer NOT NULL REFERENCES organisations,
    name text NOT NULL,
    neighbour text NOT NULL,
    model text NOT NULL,
    mode text NOT NULL CHECK (mode IN ('time_slice', 'mps')),
    slowdown double precision NOT NULL,
    observed_at timestamptz NOT NULL,
    PRIMARY KEY (organisation_id, name, neighbour, model, mode)
);

-- Running workloads that could do with fewer GPUs, as of the last review.
CREATE TABLE proposals (
    organisation_id integer PRIMARY KEY REFERENCES organisations,
    proposals jsonb NOT NULL
);
