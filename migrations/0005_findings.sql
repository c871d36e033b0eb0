-- What an organisation has set, and how its rules last ran.
CREATE TABLE advisors (
    organisation_id integer PRIMARY KEY REFERENCES organisations,
    -- By rule, and only what differs from its defaults.
    tunings jsonb NOT NULL DEFAULT '{}',
    policies jsonb NOT NULL DEFAULT '{}',
    -- Unix seconds.
    due_at bigint NOT NULL DEFAULT 0,
    last_pass jsonb NOT NULL DEFAULT '{}'
) WITH (fillfactor = 20);

CREATE TABLE findings (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    rule text NOT NULL,
    -- Names the subject, for the rule.
    key text NOT NULL,
    first_seen timestamptz NOT NULL,
    last_seen timestamptz NOT NULL,
    -- Null while a rule that has no history to read waits out its hold time.
    opened_at timestamptz,
    resolved_at timestamptz,
    resolution text CHECK ((resolution IS NULL) = (resolved_at IS NULL)),
    -- Grows when a critical finding spreads, which is news again.
    revision integer NOT NULL DEFAULT 0,
    acknowledged_at timestamptz,
    snoozed_until timestamptz,
    description jsonb NOT NULL,
    -- Each GPU's own evidence.
    members jsonb NOT NULL,
    -- The rest is for lists. `reach` has every tag, host, GPU and workload that it touches.
    gravity smallint NOT NULL,
    monthly_saving double precision,
    tags jsonb NOT NULL,
    reach text[] NOT NULL
) WITH (fillfactor = 70);

CREATE UNIQUE INDEX ON findings (organisation_id, rule, key) WHERE resolved_at IS NULL;
CREATE INDEX ON findings (organisation_id, resolved_at);

CREATE TABLE mutes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    rule text,
    tags jsonb NOT NULL,
    reason text NOT NULL,
    until timestamptz,
    created_at timestamptz NOT NULL
);

CREATE INDEX ON mutes (organisation_id);

-- What the policies did, or in a dry run would have done.
CREATE TABLE actions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    time timestamptz NOT NULL,
    finding_id bigint NOT NULL REFERENCES findings ON DELETE CASCADE,
    kind text NOT NULL,
    dry_run boolean NOT NULL,
    text text NOT NULL,
    target jsonb NOT NULL,
    -- When a cordon may end, a warning runs out or an extension does.
    until timestamptz,
    -- Null while it is in force.
    ended_at timestamptz,
    undone boolean NOT NULL DEFAULT false,
    -- Of a warning's link. It is sent later, so it is kept readable; it can only extend.
    secret text UNIQUE,
    announced boolean NOT NULL DEFAULT false
);

CREATE INDEX ON actions (organisation_id, id);
CREATE INDEX ON actions (finding_id);

-- GPUs that a finding freed, and the work that they did afterwards.
CREATE TABLE recoveries (
    finding_id bigint PRIMARY KEY REFERENCES findings ON DELETE CASCADE,
    organisation_id integer NOT NULL REFERENCES organisations,
    by_policy boolean NOT NULL,
    uuids text[] NOT NULL,
    -- Unix seconds.
    since bigint NOT NULL,
    until bigint NOT NULL,
    measured_at bigint NOT NULL DEFAULT 0,
    gpu_hours double precision NOT NULL DEFAULT 0,
    -- Null with no price.
    cost double precision,
    estimated boolean NOT NULL DEFAULT false
);

CREATE INDEX ON recoveries (organisation_id, until);

CREATE TABLE destinations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    settings jsonb NOT NULL,
    -- Signing needs the secret itself.
    secret text,
    created_at timestamptz NOT NULL,
    -- Unix seconds: the end of the last week that had a digest, and the last repeat of its alerts.
    digested_to bigint NOT NULL,
    refreshed_at bigint NOT NULL DEFAULT 0
);

CREATE INDEX ON destinations (organisation_id);

-- Who has heard of a finding, and so is owed its resolution.
CREATE TABLE announcements (
    destination_id bigint NOT NULL REFERENCES destinations ON DELETE CASCADE,
    finding_id bigint NOT NULL REFERENCES findings ON DELETE CASCADE,
    recipient text NOT NULL,
    revision integer NOT NULL,
    PRIMARY KEY (destination_id, finding_id)
);

CREATE INDEX ON announcements (finding_id);

-- The outbox, and the log.
CREATE TABLE messages (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    organisation_id integer NOT NULL REFERENCES organisations,
    destination_id bigint NOT NULL REFERENCES destinations ON DELETE CASCADE,
    -- A workload's user. Empty for every other kind of destination.
    recipient text NOT NULL,
    -- Only `news` is grouped. A `refresh` is deleted once it is sent.
    purpose text NOT NULL CHECK (purpose IN ('news', 'digest', 'test', 'refresh')),
    notices jsonb NOT NULL,
    state text NOT NULL DEFAULT 'waiting' CHECK (state IN ('waiting', 'sent', 'failed')),
    attempts integer NOT NULL DEFAULT 0,
    error text,
    created_at timestamptz NOT NULL,
    due_at timestamptz NOT NULL,
    ended_at timestamptz
);

CREATE INDEX ON messages (destination_id, recipient, id) WHERE state = 'waiting';
CREATE INDEX ON messages (destination_id, id);
CREATE INDEX ON messages (organisation_id, id);
