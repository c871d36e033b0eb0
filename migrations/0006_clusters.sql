-- What connectors report. Times are Unix seconds.

CREATE TABLE clusters (
    organisation_id integer NOT NULL REFERENCES organisations,
    name text NOT NULL,
    system jsonb NOT NULL,
    instance text NOT NULL,
    first_reported_at bigint NOT NULL,
    reported_at bigint NOT NULL,
    -- The last sample of its demand.
    sampled_at bigint NOT NULL DEFAULT 0,
    omitted_jobs bigint NOT NULL DEFAULT 0,
    pools jsonb NOT NULL DEFAULT '[]',
    -- The keys of its nodes' hosts, and of those whose nodes were removed in the last hour.
    agents text[] NOT NULL DEFAULT '{}',
    departed jsonb NOT NULL DEFAULT '{}',
    PRIMARY KEY (organisation_id, name)
) WITH (fillfactor = 20);

-- A row for each attempt. It outlasts its cluster.
CREATE TABLE cluster_jobs (
    organisation_id integer NOT NULL,
    cluster text NOT NULL,
    id text NOT NULL,
    submitted_at bigint NOT NULL,
    -- Of the job as it was last reported.
    digest bigint NOT NULL,
    -- Its key among the workloads.
    workload text NOT NULL,
    name text NOT NULL,
    state text NOT NULL CHECK (state IN ('waiting', 'blocked', 'running', 'ended')),
    gpus bigint NOT NULL,
    model text NOT NULL,
    tags jsonb NOT NULL,
    reason text,
    allocation text,
    -- When it began to wait for GPUs.
    queued_at bigint NOT NULL,
    started_at bigint,
    ended_at bigint,
    PRIMARY KEY (organisation_id, cluster, id, submitted_at)
) WITH (fillfactor = 80);

CREATE INDEX ON cluster_jobs (organisation_id, cluster) WHERE state <> 'ended';
CREATE INDEX ON cluster_jobs (organisation_id, ended_at) WHERE state = 'ended';
