-- Hot state: changed only by nodes. No foreign key reaches it from a definition.

-- Has no rows. Whoever holds its lock may move runs from one state to another.
CREATE TABLE pgtick._turn (singleton boolean PRIMARY KEY);

CREATE TABLE pgtick._node (
    id bigint PRIMARY KEY,  -- random, so that no failover or restore can reuse it
    name text NOT NULL,
    host text NOT NULL,
    process_id integer NOT NULL,
    version text NOT NULL,
    allow text[] NOT NULL,
    max_running integer NOT NULL,
    started_at timestamptz NOT NULL,
    heartbeat_at timestamptz NOT NULL,
    backend integer,  -- takes its turns; a call that is late from an earlier one does nothing
    running integer NOT NULL DEFAULT 0,
    draining boolean NOT NULL DEFAULT false,
    refusals jsonb NOT NULL DEFAULT '{}'  -- for "owner's oid/database", why it cannot log in there
) WITH (fillfactor = 20);

CREATE TABLE pgtick._plan (
    job_id bigint PRIMARY KEY,
    next_at timestamptz,
    last_at timestamptz,      -- the latest due time accounted for
    previous_at timestamptz,  -- last_at before that
    stalled_at timestamptz,   -- a due time that came while a change to the job was unapplied
    ended_at timestamptz,     -- when the last run of an @after job ended
    since timestamptz NOT NULL,  -- job.since as planned for
    delay interval NOT NULL,  -- this job's share of its jitter
    fire_at timestamptz
        GENERATED ALWAYS AS ((next_at AT TIME ZONE 'UTC' + delay) AT TIME ZONE 'UTC') STORED,
    kind text NOT NULL,       -- cron, interval, after, once, reboot or manual
    timing text NOT NULL      -- JSON; jobs that share it share one calculation
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000);
CREATE INDEX ON pgtick._plan (fire_at) WHERE fire_at IS NOT NULL;

CREATE TYPE pgtick._flight_state AS ENUM (
    'taken',    -- a node has it
    'ready',    -- any node that serves its lane may take it, from ready_at on
    'held',     -- behind another run of its job
    'backlog',  -- a backfill run, behind the held ones too
    'frozen'    -- came with a restored copy; waits until someone confirms that
);

CREATE SEQUENCE pgtick._run_id_seq;

-- Runs that have not ended.
CREATE TABLE pgtick._flight (
    id bigint PRIMARY KEY DEFAULT nextval('pgtick._run_id_seq'),
    job_id bigint NOT NULL,
    scheduled_at timestamptz NOT NULL,
    ready_at timestamptz NOT NULL,
    owner regrole NOT NULL,
    state pgtick._flight_state NOT NULL,
    attempt integer NOT NULL DEFAULT 1,
    job_name text,
    database text NOT NULL,
    origin text NOT NULL,  -- schedule, catch_up, manual, trigger, dependency or backfill
    -- What a node must offer to take it, as JSON: [owner's oid, database, group, node, needs].
    lane text COLLATE "C",
    backfill_id bigint,
    holds text,          -- the group in which it takes up a place
    node_id bigint,
    ticket bigint,       -- new with every take; a node's writes count only while it matches
    pid integer,
    started_at timestamptz,
    progress jsonb,      -- what is known to be done
    carry json,          -- rows that finished steps have left for later ones
    xid xid8,            -- the fence: this transaction may have committed,
    pending jsonb,       -- and then this holds. With no xid: work began that cannot be undone.
    orphan jsonb,        -- the attempt was cut short; whoever takes the run settles it first
    cancel_reason text,
    nudge text,          -- for a batch loop's node: changed or wake
    message text         -- why it waits
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        vacuum_truncate = false);
CREATE INDEX ON pgtick._flight (job_id, state, scheduled_at);
CREATE INDEX ON pgtick._flight (lane, ready_at) WHERE state = 'ready';
CREATE INDEX ON pgtick._flight (holds) WHERE holds IS NOT NULL;
CREATE INDEX ON pgtick._flight (node_id) WHERE cancel_reason IS NOT NULL OR nudge IS NOT NULL;

-- Dependencies whose parent has succeeded since the dependent job last ran.
CREATE TABLE pgtick._met (
    job_id bigint,
    parent_id bigint,
    PRIMARY KEY (job_id, parent_id)
);

-- The last result of jobs that keep no history of their successes.
CREATE TABLE pgtick._summary (
    job_id bigint PRIMARY KEY,
    owner regrole NOT NULL,
    status text NOT NULL,
    started_at timestamptz,
    finished_at timestamptz NOT NULL,
    message text,
    succeeded_at timestamptz
) WITH (fillfactor = 50);

-- Trouble that lasts until the job next succeeds. Opening one raises an alert.
CREATE TABLE pgtick._incident (
    job_id bigint,
    kind text,
    count integer NOT NULL DEFAULT 1,
    opened_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (job_id, kind)
);
