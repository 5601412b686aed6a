-- Inboxes: people only append to them, so their transactions never hold a lock that a node needs.

-- Jobs whose next due time a node must work out.
CREATE TABLE pgtick._replan (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id bigint NOT NULL
);

CREATE TABLE pgtick._request (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text NOT NULL CHECK (kind IN ('start', 'cancel', 'trigger', 'wake', 'confirm')),
    job_id bigint,
    run_id bigint,
    message text
);

CREATE TABLE pgtick._backfill (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id bigint NOT NULL,
    owner regrole NOT NULL,
    from_time timestamptz NOT NULL,
    to_time timestamptz NOT NULL,
    rerun boolean NOT NULL,
    requested_at timestamptz NOT NULL DEFAULT now(),
    total integer,  -- NULL until a node has made its runs
    succeeded integer NOT NULL DEFAULT 0,
    failed integer NOT NULL DEFAULT 0,
    error text
);
CREATE INDEX ON pgtick._backfill (id) WHERE total IS NULL;

-- Changes to a job that follow from a run. They wait here while someone has the job locked.
CREATE TABLE pgtick._aftermath (
    job_id bigint PRIMARY KEY,
    action text NOT NULL CHECK (action IN ('pause', 'remove'))
);
