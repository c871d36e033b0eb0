-- Times here are Unix seconds. A bucket is named by its start, and holds start < time <= end.

-- The latest state of each host.
CREATE TABLE hosts (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    key text NOT NULL,
    -- Hosts are rolled up together, 256 to a block. Imported hosts' blocks are negative.
    block integer NOT NULL,
    -- Null, like `description`, until a sample is committed.
    last_sample_time bigint,
    description jsonb,
    -- When its last batch arrived, however old the samples were.
    received_at bigint NOT NULL DEFAULT 0,
    interval_seconds integer NOT NULL DEFAULT 0,
    -- Of its newest sample that was longer than a minute.
    last_long_sample_time bigint,
    device_ids bigint[] NOT NULL DEFAULT '{}',
    workload_ids bigint[] NOT NULL DEFAULT '{}',
    -- As a person set it. Null leaves it to the agent.
    life text CHECK (life IN ('permanent', 'ephemeral', 'personal')),
    -- The times of the samples after which somebody said that it was gone.
    gone_after bigint[] NOT NULL DEFAULT '{}',
    -- When it reported GPUs. Each sample's range is stretched, so that only long gaps stay open.
    reported int8multirange NOT NULL DEFAULT '{}',
    -- Its GPUs, CPUs and memory, and which GPUs are taken.
    inventory jsonb,
    -- Of what its newest sample said of it. A sample with the same one changes only times.
    digest bytea,
    -- The last transaction that changed something that the scheduler cares about.
    changed_by bigint NOT NULL DEFAULT 0,
    -- When it has imported samples. Null for an agent's host, which never has any.
    imported int8multirange,
    -- The part of `imported` whose samples retention has dropped.
    dropped int8multirange NOT NULL DEFAULT '{}',
    -- The agent's host that has an imported host's GPUs, and under which it is shown.
    same_as bigint,
    UNIQUE (organisation_id, key)
) WITH (fillfactor = 60);

CREATE INDEX ON hosts (organisation_id, block);
CREATE INDEX ON hosts (organisation_id, changed_by);
CREATE INDEX ON hosts (organisation_id, last_long_sample_time) WHERE last_long_sample_time IS NOT NULL;
CREATE INDEX ON hosts (same_as) WHERE same_as IS NOT NULL;

-- Three dictionaries. Tag sets and devices never change: new tags make a new row, so history keeps
-- the owner of its time.

CREATE TABLE tag_sets (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    digest bytea NOT NULL,
    tags jsonb NOT NULL,
    UNIQUE (organisation_id, digest)
);

-- Every tag that some tag set has, for search and for the keys to group by.
CREATE TABLE tags (
    organisation_id integer NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    PRIMARY KEY (organisation_id, key, value)
);

CREATE TABLE devices (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    digest bytea NOT NULL,
    host_id bigint NOT NULL REFERENCES hosts,
    -- The host's tags, and the device's `model`.
    tag_set_id bigint NOT NULL REFERENCES tag_sets,
    uuid text NOT NULL,
    index integer NOT NULL,
    memory_total_bytes bigint,
    core_count bigint,
    -- When it has imported samples. This alone changes, and is not cached.
    imported int8multirange NOT NULL DEFAULT '{}',
    UNIQUE (organisation_id, digest)
);

CREATE INDEX ON devices (organisation_id, uuid);
-- Deleting a host or a tag set looks for what refers to it.
CREATE INDEX ON devices (host_id);
CREATE INDEX ON devices (tag_set_id);

CREATE TABLE workloads (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    digest bytea NOT NULL,
    -- Empty on a host with no cluster tag.
    cluster text NOT NULL,
    key text NOT NULL,
    -- Null while holders have named the workload and no batch has described it.
    kind text,
    name text,
    -- Its newest tags.
    tag_set_id bigint NOT NULL,
    first_time bigint NOT NULL,
    -- Exact once it has ended, and up to a quarter-hour behind until then.
    last_time bigint NOT NULL,
    blocks integer[] NOT NULL,
    UNIQUE (organisation_id, key, cluster)
) WITH (fillfactor = 80);

CREATE INDEX ON workloads (tag_set_id);
CREATE INDEX ON workloads (organisation_id, last_time);

CREATE TABLE xids (
    organisation_id integer NOT NULL,
    host_id bigint NOT NULL REFERENCES hosts,
    uuid text NOT NULL,
    time timestamptz NOT NULL,
    code integer NOT NULL,
    message text NOT NULL,
    PRIMARY KEY (organisation_id, uuid, time, code)
);

CREATE INDEX ON xids (time);
CREATE INDEX ON xids (host_id);

-- The log of accepted samples, until their hour is compacted. Rows are not worth compressing for that long.
CREATE TABLE samples (
    organisation_id integer NOT NULL,
    block integer NOT NULL,
    time bigint NOT NULL,
    host_id bigint NOT NULL,
    interval_seconds integer NOT NULL,
    payload bytea NOT NULL,
    PRIMARY KEY (organisation_id, block, time, host_id)
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05);

-- A host's samples of one hour. The server makes and drops the partitions, as it does for rollups.
CREATE TABLE chunks (
    organisation_id integer NOT NULL,
    block integer NOT NULL,
    hour bigint NOT NULL,
    host_id bigint NOT NULL,
    sample_count integer NOT NULL,
    -- What its samples took in the log, and so what reading it takes in memory.
    log_bytes bigint NOT NULL,
    times bytea NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (organisation_id, block, hour, host_id)
) PARTITION BY RANGE (hour);

ALTER TABLE chunks ALTER data SET STORAGE EXTERNAL;

CREATE TABLE rollups (
    organisation_id integer NOT NULL,
    -- The bucket's length in seconds.
    level integer NOT NULL,
    bucket bigint NOT NULL,
    block integer NOT NULL,
    -- Each bucket has two rows. The merged one has a cell for each host and owner, for graphs.
    merged boolean NOT NULL,
    -- Packed columns of keys and of time in each state.
    core bytea NOT NULL,
    -- The columns of metric_ids[i] lie in `metrics` between offsets [i] and [i + 1].
    metric_ids integer[] NOT NULL,
    metric_offsets integer[] NOT NULL,
    metrics bytea NOT NULL,
    PRIMARY KEY (organisation_id, level, merged, bucket, block)
) PARTITION BY RANGE (level, bucket);

-- Already compressed, and this way `substring` fetches only the pages that it needs.
ALTER TABLE rollups ALTER core SET STORAGE EXTERNAL, ALTER metrics SET STORAGE EXTERNAL;

-- Buckets to rebuild. Marks repeat on purpose: with a unique key, a mark that was skipped as a
-- duplicate could be cleared by a rebuild that cannot see its sample yet.
CREATE TABLE dirty (
    organisation_id integer NOT NULL,
    block integer NOT NULL,
    level integer NOT NULL,
    bucket bigint NOT NULL,
    -- One bit for each minute of a quarter-hour with new samples. Zero means that the finer rows
    -- are built and this one is not.
    minutes integer NOT NULL,
    marked_at timestamptz NOT NULL DEFAULT now()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

CREATE INDEX ON dirty (organisation_id, block, level, bucket);

-- Raising the retention must not let late samples in where their neighbours are gone: the rebuild
-- would replace good rollups with partial ones. For imports, `hosts.dropped` does this.
CREATE TABLE log_floor (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    dropped_before bigint NOT NULL
);

INSERT INTO log_floor (dropped_before) VALUES (0);
