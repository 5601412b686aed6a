-- Nodes joining, beating and leaving, and what a node checks about the place it has come to.

-- A fence means nothing in a copy, and the original may still be running these same runs.
CREATE OR REPLACE FUNCTION pgtick._notice_copy() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    site pgtick._site := s FROM pgtick._site s;
    system bigint := system_identifier FROM pg_control_system();
    here oid := oid FROM pg_database WHERE datname = current_database();
    is_copy boolean := (site.system_identifier, site.database_oid) <> (system, here);
    -- A dropped owner was dumped as a bare OID, which here may be another role's.
    doubtful bigint[] := ARRAY(
        SELECT id FROM pgtick._job WHERE is_copy AND active AND owner_name <> pg_get_userbyid(owner));
BEGIN
    IF site.database_name <> current_database() THEN
        -- Jobs that ran in the scheduler's database must not go on running in the original.
        UPDATE pgtick._job SET database = current_database() WHERE database = site.database_name;
        UPDATE pgtick._step SET database = current_database() WHERE database = site.database_name;
        UPDATE pgtick._flight SET database = current_database() WHERE database = site.database_name;
        UPDATE pgtick._site SET database_name = current_database();
    END IF;
    IF is_copy THEN
        UPDATE pgtick._site
        SET system_identifier = system, database_oid = here, copy_seen_at = clock_timestamp(),
            copy_shares_server = site.system_identifier = system;
        UPDATE pgtick._flight
        SET state = 'frozen', node_id = NULL, ticket = NULL, holds = NULL, orphan = NULL,
            pending = CASE WHEN state = 'taken' OR orphan IS NOT NULL THEN '{}' ELSE pending END
        WHERE state <> 'frozen' AND NOT (origin = 'manual' AND state = 'held');
        DELETE FROM pgtick._node;
        DELETE FROM pgtick._alert;
        INSERT INTO pgtick._replan (job_id) SELECT id FROM pgtick._job;  -- roles have new OIDs
        UPDATE pgtick._job SET active = active AND id <> ALL (doubtful);
        PERFORM pgtick._raise_alert(NULL, 'copy', NULL, format(
            'database "%s" is a restored or cloned copy. Catch-up, recovery and work that leaves it '
            'wait until someone runs "pgtick confirm-copy".', current_database()));
        PERFORM pgtick._raise_alert(j, 'paused', NULL,
            'paused in this copy: its owner was dropped or renamed, and may now be another role')
        FROM pgtick._job j WHERE id = ANY (doubtful);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgtick._thaw() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    jobs bigint[] := ARRAY(SELECT DISTINCT job_id FROM pgtick._flight WHERE state = 'frozen');
BEGIN
    UPDATE pgtick._site SET copy_seen_at = NULL;
    PERFORM pgtick._end(json_agg(json_build_object(
        'id', id, 'status', 'unknown',
        'message', 'it was under way when the database was copied, and may or may not have committed'
    )), NULL) FROM pgtick._flight WHERE state = 'frozen' AND pending IS NOT NULL HAVING count(*) > 0;
    UPDATE pgtick._flight
    SET state = CASE origin WHEN 'backfill' THEN 'backlog' ELSE 'held' END::pgtick._flight_state
    WHERE state = 'frozen';
    PERFORM pgtick._admit(VARIADIC jobs);
END $$;

-- Logical replication and hand-made restores bring rows without their sequences.
CREATE OR REPLACE FUNCTION pgtick._mend_sequences() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    item record;
    highest bigint;
BEGIN
    FOR item IN
        SELECT pg_get_serial_sequence(attrelid::regclass::text, attname) AS sequence,
               attrelid::regclass AS relation
        FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
        WHERE c.relnamespace = 'pgtick'::regnamespace AND c.relkind = 'r' AND attidentity <> ''
        UNION ALL VALUES ('pgtick._run_id_seq', 'pgtick._flight'::regclass),
                         ('pgtick._run_id_seq', 'pgtick._history')
    LOOP
        CONTINUE WHEN item.relation = 'pgtick._step_run'::regclass;  -- its id is no key
        EXECUTE format('SELECT max(id) FROM %s', item.relation) INTO highest;
        PERFORM setval(item.sequence, highest)
        WHERE highest > coalesce(pg_sequence_last_value(item.sequence::regclass), 0);
    END LOOP;
END $$;

-- Moves stored times along with a clock that was set back, so that jobs need not wait for it.
CREATE OR REPLACE FUNCTION pgtick._follow_clock_back(step interval) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgtick._site SET clock_setbacks = clock_setbacks + 1, last_heartbeat_at = NULL;
    UPDATE pgtick._node SET heartbeat_at = least(heartbeat_at, clock_timestamp());
    UPDATE pgtick._flight SET ready_at = ready_at - step;
    UPDATE pgtick._channel SET free_at = free_at - step, spent_until = spent_until - step;
    INSERT INTO pgtick._replan (job_id) SELECT job_id FROM pgtick._plan;
    NOTIFY pgtick;
END $$;

CREATE OR REPLACE PROCEDURE pgtick._watch_clock() LANGUAGE plpgsql AS $$
DECLARE
    step interval;
BEGIN
    FOR locked IN 0 .. 1 LOOP
        step := greatest(last_heartbeat_at, (SELECT max(heartbeat_at) FROM pgtick._node))
            - clock_timestamp() FROM pgtick._site;
        EXIT WHEN (step > '1 second') IS NOT TRUE;
        IF locked = 1 THEN
            PERFORM pgtick._follow_clock_back(step);
        ELSE
            LOCK pgtick._turn IN EXCLUSIVE MODE;  -- and look again: another node may have seen it
        END IF;
    END LOOP;
END $$;

-- A new node, or one that has missed an answer. It lists the runs that it still has in hand, and
-- learns which of those are still its own; any other run in its name has been lost.
CREATE OR REPLACE PROCEDURE pgtick._join(
    facts json, is_new boolean, in_hand json, INOUT answer json DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    node pgtick._node := json_populate_record(NULL::pgtick._node, facts);
    kept bigint[];
BEGIN
    LOCK pgtick._turn IN EXCLUSIVE MODE;
    SET LOCAL synchronous_commit = on;
    PERFORM pgtick._mend_sequences(), pgtick._notice_copy();
    CALL pgtick._watch_clock();
    IF is_new THEN
        node.started_at := coalesce(node.started_at, clock_timestamp());
        node.heartbeat_at := clock_timestamp();
        INSERT INTO pgtick._node SELECT node.* ON CONFLICT DO NOTHING;
    END IF;
    UPDATE pgtick._node SET heartbeat_at = clock_timestamp(), backend = pg_backend_pid()
    WHERE id = node.id;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    kept := ARRAY(
        SELECT f.id FROM json_to_recordset(in_hand) AS h (id bigint, ticket bigint)
        JOIN pgtick._flight f ON pgtick._probe(f.id, h.id) AND f.ticket = h.ticket);
    PERFORM pgtick._orphan(
        ARRAY(SELECT id FROM pgtick._flight WHERE node_id = node.id AND id <> ALL (kept)),
        jsonb_build_object('node', node.name, 'why', 'its node lost the database', 'crash', false));

    IF (SELECT zone_rules FROM pgtick._site) < facts ->> 'zone_rules' COLLATE "C" THEN
        UPDATE pgtick._site SET zone_rules = facts ->> 'zone_rules';
        INSERT INTO pgtick._zone SELECT lower(name COLLATE "C"), name
        FROM json_array_elements_text(facts -> 'zones') AS name ON CONFLICT DO NOTHING;
        INSERT INTO pgtick._replan (job_id) SELECT job_id FROM pgtick._plan;
    ELSE
        INSERT INTO pgtick._replan (job_id) SELECT job_id FROM pgtick._plan WHERE kind = 'reboot';
    END IF;
    COMMIT;
    answer := json_build_object(
        'kept', kept, 'started_at', node.started_at, 'now', date_part('epoch', clock_timestamp()));
END $$;

-- Gives every node's signs of life, for the caller to judge by its own stopwatch.
CREATE OR REPLACE PROCEDURE pgtick._beat(
    me bigint, busy integer, leaving boolean, refused jsonb, INOUT answer json DEFAULT NULL
) LANGUAGE plpgsql AS $$
BEGIN
    CALL pgtick._watch_clock();
    UPDATE pgtick._node
    SET heartbeat_at = clock_timestamp(), running = busy, draining = leaving, refusals = refused
    WHERE id = me;
    COMMIT;
    answer := json_agg(json_build_object(
        'id', id, 'name', name, 'beat', heartbeat_at, 'draining', draining, 'allow', allow,
        'refusals', refusals,
        'connected', id = me OR format('pgtick node %s', id) IN (
            SELECT application_name FROM pg_stat_get_activity(NULL))
    )) FROM pgtick._node;
END $$;

-- Removes a node that has stopped, or that another has judged dead by its last heartbeat.
CREATE OR REPLACE PROCEDURE pgtick._dismiss(gone bigint, last_beat timestamptz, why text)
LANGUAGE plpgsql AS $$
DECLARE
    node pgtick._node;
BEGIN
    LOCK pgtick._turn IN EXCLUSIVE MODE;
    SET LOCAL synchronous_commit = local;
    DELETE FROM pgtick._node WHERE id = gone AND heartbeat_at = coalesce(last_beat, heartbeat_at)
    RETURNING * INTO node;
    IF FOUND THEN
        UPDATE pgtick._site SET last_heartbeat_at = greatest(last_heartbeat_at, node.heartbeat_at);
        PERFORM pgtick._orphan(
            ARRAY(SELECT id FROM pgtick._flight WHERE node_id = gone),
            jsonb_build_object('node', node.name, 'why', why, 'sessions', format('^pgtick %s[.]', gone)));
    END IF;
    COMMIT;
END $$;
