-- What has ended.

CREATE TABLE pgtick._history (
    id bigint PRIMARY KEY,
    job_id bigint NOT NULL,
    scheduled_at timestamptz NOT NULL,
    started_at timestamptz,
    finished_at timestamptz NOT NULL,
    owner regrole NOT NULL,
    attempt integer NOT NULL DEFAULT 1,
    pid integer,
    status text NOT NULL,
    origin text NOT NULL,
    job_name text,
    owner_name text NOT NULL,
    database text NOT NULL,
    node text,
    command text,
    message text,
    sqlstate text,
    output text,
    notices text,
    calls bigint,  -- of a batch loop
    rows bigint,
    due_count bigint,  -- a stretch of skipped or missed times, which ends at last_scheduled_at
    last_scheduled_at timestamptz,
    backfill_id bigint
) WITH (autovacuum_vacuum_scale_factor = 0.05);  -- pruning steps over dead entries until then
CREATE INDEX ON pgtick._history (job_id, id);
CREATE INDEX ON pgtick._history (owner, id);  -- or a role with few runs reads everyone's
CREATE INDEX ON pgtick._history (started_at);
CREATE INDEX ON pgtick._history (status, id) WHERE status <> 'succeeded';

-- Attempts before a run's last.
CREATE TABLE pgtick._attempt (
    run_id bigint,
    attempt integer,
    job_id bigint NOT NULL,
    owner regrole NOT NULL,
    status text NOT NULL,
    started_at timestamptz,
    finished_at timestamptz NOT NULL,
    node text,
    pid integer,
    message text,
    sqlstate text,
    PRIMARY KEY (run_id, attempt)
);

CREATE TABLE pgtick._step_run (
    run_id bigint,
    id bigint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME pgtick._step_run_id_seq),
    job_id bigint NOT NULL,
    owner regrole NOT NULL,
    attempt integer NOT NULL,
    node text,
    step_id bigint,  -- NULL: the job's own command, or its on_error
    name text,
    kind text NOT NULL,
    command text NOT NULL,
    parameters text,  -- JSON, without passwords
    ignore_error boolean NOT NULL,
    status text NOT NULL,  -- succeeded, failed, rolled_back, cancelled or unknown
    started_at timestamptz,
    finished_at timestamptz NOT NULL,
    message text,
    sqlstate text,
    output text,
    exit_status integer,
    PRIMARY KEY (run_id, started_at)  -- so that a node may send a record twice
);
CREATE INDEX ON pgtick._step_run (job_id, finished_at);

CREATE TABLE pgtick._alert (
    id bigint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME pgtick._alert_id_seq) PRIMARY KEY,
    raised_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind text NOT NULL,
    job_id bigint,  -- NULL: it concerns the installation
    job_name text,
    owner regrole,
    run_id bigint,
    message text,
    channels text[],  -- NULL: the default ones
    routed boolean NOT NULL DEFAULT false  -- its deliveries have been made out
);
CREATE INDEX ON pgtick._alert (raised_at) WHERE NOT routed;

-- The channels that nodes have. Their URLs stay on the nodes.
CREATE TABLE pgtick._channel (
    name text PRIMARY KEY,
    is_default boolean NOT NULL,
    roles text[] NOT NULL,
    seen_at timestamptz NOT NULL,
    sender bigint,  -- a random number, known to the node that is sending
    free_at timestamptz NOT NULL DEFAULT '-infinity',  -- when its lease or its back-off ends
    failures integer NOT NULL DEFAULT 0,
    spent_until timestamptz NOT NULL DEFAULT '-infinity'  -- each message moves it on: a rate limit
);

CREATE TABLE pgtick._delivery (
    alert_id bigint REFERENCES pgtick._alert ON DELETE CASCADE,
    channel text,
    status text NOT NULL DEFAULT 'pending',  -- then sent or failed
    attempts integer NOT NULL DEFAULT 0,
    sent_at timestamptz,
    error text,
    PRIMARY KEY (alert_id, channel)
);
CREATE INDEX ON pgtick._delivery (channel, alert_id) WHERE status = 'pending';

-- An inbox: jobs that have new runs, or new rules for keeping or watching them.
CREATE TABLE pgtick._news (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    jobs bigint[] NOT NULL,
    successes timestamptz[]  -- for each of `jobs`, when it succeeded, if so. NULL: rules changed
);

-- When to look at a job's history again. With no row, time alone will make none of it prunable.
CREATE TABLE pgtick._pruning (
    job_id bigint PRIMARY KEY,
    due_at timestamptz NOT NULL,
    -- Kept from one batch to the next, since finding them means counting runs:
    cap_from bigint,  -- runs below this id are beyond keep_runs
    last_from bigint  -- runs from this id on are within keep_last
);
CREATE INDEX ON pgtick._pruning (due_at);

-- Jobs that have alert_after. History cannot stand in for this: people delete it.
CREATE TABLE pgtick._deadline (
    job_id bigint PRIMARY KEY,
    due_at timestamptz NOT NULL,
    succeeded_at timestamptz
) WITH (fillfactor = 70);
CREATE INDEX ON pgtick._deadline (due_at);

-- Has no rows. Whoever holds its lock may change the three tables above.
CREATE TABLE pgtick._chores (singleton boolean PRIMARY KEY);
