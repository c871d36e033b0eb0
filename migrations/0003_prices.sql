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
