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
);
CREATE INDEX ON pgtick._history (job_id, id);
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
    channels text[]  -- NULL: the default ones
);
