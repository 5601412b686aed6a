-- Pruning. A job's runs are read with `job_id BETWEEN x AND x ORDER BY job_id, id`: given
-- `job_id = x`, the planner may walk the primary key through every other job's runs.

-- The id from which on a job's runs are its last `runs`.
CREATE OR REPLACE FUNCTION pgtick._last_runs_from(job bigint, runs integer) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((
        SELECT id + 1 FROM pgtick._history WHERE job_id BETWEEN job AND job
        ORDER BY job_id DESC, id DESC OFFSET runs LIMIT 1), 0);
END $$;

-- Locks up to `most` of a job's oldest runs that may go, and notes when to look again.
-- It stops at the first run that must stay.
CREATE OR REPLACE FUNCTION pgtick._expired_runs(
    look pgtick._pruning, age interval, keep_last integer, cap integer, most integer
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    run record;
    expired bigint[] := '{}';
    locked bigint[] := '{}';
    next_at timestamptz;
BEGIN
    IF cap IS NOT NULL AND look.cap_from IS NULL THEN
        look.cap_from := pgtick._last_runs_from(look.job_id, cap);
    END IF;
    FOR run IN
        SELECT id, finished_at FROM pgtick._history
        WHERE job_id BETWEEN look.job_id AND look.job_id ORDER BY job_id, id
    LOOP
        IF (run.id < look.cap_from) IS NOT TRUE THEN
            IF run.finished_at + age > now() THEN
                -- A little late, so that a busy job's runs go several at a time.
                next_at := run.finished_at + age + least(age / 10, '1 minute');
                EXIT;
            END IF;
            IF look.last_from IS NULL THEN
                look.last_from := pgtick._last_runs_from(look.job_id, keep_last);
            END IF;
            EXIT WHEN run.id >= look.last_from;
        END IF;
        expired := expired || run.id;
        EXIT WHEN cardinality(expired) = most;
    END LOOP;

    IF expired <> '{}' THEN
        locked := ARRAY(SELECT id FROM pgtick._history WHERE id = ANY (expired) FOR UPDATE SKIP LOCKED);
    END IF;
    IF cardinality(expired) = most AND locked <> '{}' THEN
        UPDATE pgtick._pruning SET due_at = now(), cap_from = look.cap_from, last_from = look.last_from
        WHERE job_id = look.job_id;
        RETURN locked;
    END IF;
    -- Someone who is deleting runs may yet roll back, and bounds from an earlier batch are stale.
    IF cardinality(locked) < cardinality(expired) OR (
        SELECT num_nonnulls(cap_from, last_from) > 0 FROM pgtick._pruning WHERE job_id = look.job_id
    ) THEN
        next_at := least(next_at, now() + interval '3 seconds');
    END IF;
    IF next_at IS NULL THEN
        DELETE FROM pgtick._pruning WHERE job_id = look.job_id;
    ELSE
        UPDATE pgtick._pruning SET due_at = next_at, cap_from = NULL, last_from = NULL
        WHERE job_id = look.job_id;
    END IF;
    RETURN locked;
END $$;

-- Deletes about `most` runs. True if there may be more to do at once.
CREATE OR REPLACE FUNCTION pgtick._prune_runs(most integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    rules pgtick._installation := i FROM pgtick._installation i;
    item record;
    doomed bigint[] := '{}';
    effort integer := 0;
BEGIN
    FOR item IN
        SELECT p AS look, j.id IS NULL AS removed, j.keep_for, j.keep_runs
        FROM pgtick._pruning p LEFT JOIN pgtick._job j ON j.id = p.job_id
        WHERE p.due_at <= now() ORDER BY p.due_at
    LOOP
        doomed := doomed || pgtick._expired_runs(
            item.look, coalesce(item.keep_for, rules.keep_for),
            CASE WHEN item.removed THEN 0 ELSE rules.keep_last END, item.keep_runs, most);
        effort := effort + 5;  -- a look costs about as much as deleting five runs
        EXIT WHEN effort + cardinality(doomed) >= most;
    END LOOP;
    IF doomed <> '{}' THEN
        DELETE FROM pgtick._history WHERE id = ANY (doomed);
    END IF;
    RETURN effort + cardinality(doomed) >= most;
END $$;

-- Deletes a batch of each of the lesser records, which stay a week at least. True if there is more.
CREATE OR REPLACE FUNCTION pgtick._prune_records(most integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    horizon timestamptz := now() - greatest(keep_for, '7 days') FROM pgtick._installation;
    deleted bigint;
    more boolean := false;
BEGIN
{%- for table, time, finished in [
    ('_change', 'changed_at', 'true'),
    ('_alert', 'raised_at', 'true'),
    ('_backfill', 'requested_at', 'total <= succeeded + failed'),
] %}
    IF (SELECT {{ time }} < horizon FROM pgtick.{{ table }} WHERE {{ finished }} ORDER BY id LIMIT 1) THEN
        DELETE FROM pgtick.{{ table }}
        WHERE id = ANY (ARRAY(
            SELECT id FROM pgtick.{{ table }} WHERE {{ finished }} ORDER BY id LIMIT most
        )) AND {{ time }} < horizon;
        GET DIAGNOSTICS deleted = ROW_COUNT;
        more := more OR deleted = most;
    END IF;
{%- endfor %}
    RETURN more;
END $$;

-- One short transaction of the chores that follow from runs and from time passing. True if the
-- caller should come back at once. The settings keep plans right for tables that grow from nothing.
CREATE OR REPLACE FUNCTION pgtick._tidy(most integer) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET enable_mergejoin = off SET enable_hashjoin = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    more boolean;
BEGIN
    SET LOCAL synchronous_commit = off;  -- whatever a crash undoes is done again
    -- Two nodes may each think that the chores are theirs.
    LOCK pgtick._chores IN EXCLUSIVE MODE NOWAIT;
    more := pgtick._read_news(most);
    IF NOT more THEN  -- or a success could still be unread
        more := pgtick._watch_deadlines(most / 5);
    END IF;
    more := pgtick._prune_runs(most) OR more;
    RETURN pgtick._prune_records(most) OR more;
END $$;
