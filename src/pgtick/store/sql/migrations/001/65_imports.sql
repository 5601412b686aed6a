-- What `pgtick import` has brought in. A row outlives its job, so that no import brings it back.
CREATE TABLE pgtick._import (
    source text,
    key text,  -- the job's identity there
    job_id bigint NOT NULL,
    -- copied: the original is still on. stopped: it starts no more runs, and due times from
    -- `since` on are owed. moved: there is nothing left to do.
    state text NOT NULL CHECK (state IN ('copied', 'stopped', 'moved')),
    since timestamptz,
    -- Room among the run ids for its history, below those of the runs that it will have here.
    run_offset bigint NOT NULL,
    last_run bigint NOT NULL,
    history_until timestamptz,
    PRIMARY KEY (source, key)
);
