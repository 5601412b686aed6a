-- Stores how far attempts have got, and gives the ids of those that may go on. A transaction may
-- commit only if its id is stored first, and only if this server shows that backend holding it, or
-- has shown this control session so before: ids are used again after a crash or a failover.
--
-- `chores` names what most calls can skip: durable, prove (some mark is not proven), steps.
CREATE OR REPLACE FUNCTION pgtick._fence(marks json, chores text[]) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    holders text[];
    accepted json;
BEGIN
    IF 'durable' = ANY (chores) THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    IF 'prove' = ANY (chores) THEN
        holders := ARRAY(SELECT concat(pid, '/', backend_xid) FROM pg_stat_get_activity(NULL));
    END IF;
    WITH stored AS (
        UPDATE pgtick._flight f
        SET pid = m.pid, started_at = to_timestamp(m.started), xid = m.xid, pending = m.pending,
            progress = m.progress, carry = coalesce(m.carry, f.carry)
        FROM json_to_recordset(marks) AS m (
            id bigint, ticket bigint, pid integer, started float8, xid xid8, pending jsonb,
            progress jsonb, carry json, handler boolean, proven boolean)
        WHERE pgtick._probe(f.id, m.id) AND f.ticket = m.ticket
          AND (f.cancel_reason IS NULL OR m.pending IS NULL OR m.handler)
          AND (m.xid IS NULL OR m.proven OR concat(m.pid, '/', m.xid::xid) = ANY (holders))
        RETURNING f.id
    ) SELECT json_agg(id) INTO accepted FROM stored;
    IF 'steps' = ANY (chores) THEN
        PERFORM pgtick._record_steps(f.id, f.job_id, f.owner, f.attempt,
                                     (SELECT name FROM pgtick._node WHERE id = f.node_id), m.steps)
        FROM json_to_recordset(marks) AS m (id bigint, ticket bigint, steps json)
        JOIN pgtick._flight f ON pgtick._probe(f.id, m.id) AND f.ticket = m.ticket
        WHERE m.steps IS NOT NULL;
    END IF;
    RETURN coalesce(accepted, '[]');
END $$;
