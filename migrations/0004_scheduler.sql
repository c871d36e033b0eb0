-- Only the executor writes these tables, under the organisation's lock. So its counters have no gaps,
-- and they commit in order.

CREATE TABLE schedulers (
    organisation_id integer PRIMARY KEY REFERENCES organisations,
    -- Counts the passes that changed something. A replica that is behind reads only what is newer.
    revision bigint NOT NULL,
    -- Of the last change to settings, teams, cordons or managed nodes.
    terms_revision bigint NOT NULL,
    last_allocation_id bigint NOT NULL,
    last_event_id bigint NOT NULL,
    -- Unix milliseconds: the last pass, the end of the last outage, and the last sample of demand.
    alive_at bigint NOT NULL,
    resumed_at bigint NOT NULL,
    sampled_at bigint NOT NULL,
    -- All outages together, in milliseconds. Leases and graces run on a clock that is this far behind.
    paused bigint NOT NULL,
    settings jsonb NOT NULL DEFAULT '{}',
    -- As of `sampled_at`.
    recent_use jsonb NOT NULL DEFAULT '[]'
) WITH (fillfactor = 20);

CREATE TABLE teams (
    organisation_id integer NOT NULL REFERENCES organisations,
    name text NOT NULL,
    team jsonb NOT NULL,
    PRIMARY KEY (organisation_id, name)
);

ALTER TABLE tokens
    ADD FOREIGN KEY (organisation_id, team) REFERENCES teams ON DELETE CASCADE;

CREATE TABLE cordons (
    organisation_id integer NOT NULL REFERENCES organisations,
    id bigint NOT NULL,
    cordon jsonb NOT NULL,
    PRIMARY KEY (organisation_id, id)
);

-- Those that gpuherd schedules through a cluster's connector.
CREATE TABLE managed_nodes (
    organisation_id integer NOT NULL REFERENCES organisations,
    cluster text NOT NULL,
    nodes jsonb NOT NULL,
    PRIMARY KEY (organisation_id, cluster)
);

CREATE TABLE allocations (
    organisation_id integer NOT NULL,
    id bigint NOT NULL,
    revision bigint NOT NULL,
    team text NOT NULL,
    state text NOT NULL CHECK (state IN ('queued', 'running', 'releasing', 'ended')),
    -- When it entered that state.
    since timestamptz NOT NULL,
    idempotency_key text,
    -- As it was sent.
    request jsonb NOT NULL,
    progress jsonb NOT NULL,
    PRIMARY KEY (organisation_id, id)
);

CREATE INDEX ON allocations (organisation_id, revision);
CREATE INDEX ON allocations (organisation_id, id) WHERE state <> 'ended';
CREATE UNIQUE INDEX ON allocations (organisation_id, idempotency_key)
    WHERE idempotency_key IS NOT NULL;

-- Who had each GPU, in Unix seconds. Ingest stamps samples from it, late ones too.
CREATE TABLE bookings (
    organisation_id integer NOT NULL,
    host_key text NOT NULL,
    uuid text NOT NULL,
    allocation_id bigint NOT NULL,
    preemptible boolean NOT NULL,
    -- Of the GPU, or of the MIG slice that `uuid` names.
    thousandths integer NOT NULL DEFAULT 1000 CHECK (thousandths BETWEEN 1 AND 1000),
    since bigint NOT NULL,
    until bigint NOT NULL DEFAULT 9223372036854775807
);

-- Whatever a planner decides, a GPU cannot be booked twice.
CREATE UNIQUE INDEX booked_once
    ON bookings (organisation_id, uuid, (CASE WHEN thousandths < 1000 THEN allocation_id ELSE 0 END))
    WHERE until = 9223372036854775807;
CREATE INDEX ON bookings (organisation_id, host_key, until);

-- Nor can its fractions come to more than all of it. A restore drops the tables, and leaves the function.
CREATE OR REPLACE FUNCTION refuse_overbooking() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off AS $$
BEGIN
    -- Only `booked_once` gives that order. With stale statistics, any other plan reads every booking.
    IF EXISTS (SELECT FROM added WHERE until = 9223372036854775807 AND 1000 < (
        SELECT sum(thousandths) FROM (
            SELECT thousandths FROM bookings
            WHERE (organisation_id, uuid, until) = (added.organisation_id, added.uuid, 9223372036854775807)
            ORDER BY CASE WHEN thousandths < 1000 THEN allocation_id ELSE 0 END) AS own))
    THEN
        RAISE 'a GPU is overbooked' USING ERRCODE = 'check_violation';
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER not_overbooked AFTER INSERT ON bookings REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION refuse_overbooking();

CREATE TABLE events (
    organisation_id integer NOT NULL,
    id bigint NOT NULL,
    time timestamptz NOT NULL,
    team text,
    allocation_id bigint,
    event jsonb NOT NULL,
    PRIMARY KEY (organisation_id, id)
);

CREATE INDEX ON events (organisation_id, allocation_id, id);

-- Sums for each pool over five minutes.
CREATE TABLE demand (
    organisation_id integer NOT NULL,
    bucket bigint NOT NULL,
    cluster text NOT NULL,
    model text NOT NULL,
    -- Connectors write rows of their own, outside that lock.
    source text NOT NULL CHECK (source IN ('scheduler', 'connector')),
    samples integer NOT NULL,
    -- Over the samples.
    supply_gpus bigint NOT NULL,
    demand_gpus bigint NOT NULL,
    starts integer NOT NULL,
    -- Over the starts.
    waited_ms bigint NOT NULL,
    PRIMARY KEY (organisation_id, bucket, cluster, model, source)
) WITH (fillfactor = 80);

-- Each team's quota, borrowing and lending in a pool, in GPU-seconds over an hour. Statements read it.
CREATE TABLE loans (
    organisation_id integer NOT NULL,
    bucket bigint NOT NULL,
    cluster text NOT NULL,
    model text NOT NULL,
    team text NOT NULL,
    quota double precision NOT NULL,
    borrowed double precision NOT NULL,
    lent double precision NOT NULL,
    PRIMARY KEY (organisation_id, bucket, cluster, model, team)
) WITH (fillfactor = 80);
