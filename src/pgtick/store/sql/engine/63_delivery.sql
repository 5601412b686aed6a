-- Alerts on their way to channels. A channel sends in order, from one node at a time.

-- A node says which channels it has: all about them when it starts, later only that it still does.
CREATE OR REPLACE FUNCTION pgtick._offer_channels(channels json, starting boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgtick._channel AS c (name, is_default, roles, seen_at)
    SELECT *, now() FROM json_to_recordset(channels) AS (name text, is_default boolean, roles text[])
    ORDER BY name
    ON CONFLICT (name) DO UPDATE
    SET seen_at = now(),
        is_default = CASE WHEN starting THEN excluded.is_default ELSE c.is_default END,
        roles = CASE WHEN starting THEN excluded.roles ELSE c.roles END,
        -- Whoever restarts a node may have mended its URL.
        free_at = CASE WHEN starting AND c.sender IS NULL THEN now() ELSE c.free_at END;
END $$;

CREATE OR REPLACE FUNCTION pgtick._may_name(channel pgtick._channel, owner regrole) RETURNS boolean
LANGUAGE sql STABLE
RETURN channel.name IS NOT NULL AND (
    channel.is_default OR pg_get_userbyid(owner) = ANY (channel.roles)
    OR has_table_privilege(owner, 'pgtick._job'::regclass, 'TRIGGER'));

-- Makes out deliveries for new alerts, and gives those of these channels that can send now.
CREATE OR REPLACE FUNCTION pgtick._route_alerts(mine text[]) RETURNS text[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    only_kind text;
BEGIN
    IF (SELECT true FROM pgtick._alert WHERE NOT routed AND raised_at > now() - interval '1 day'
        ORDER BY raised_at LIMIT 1)
    THEN
        only_kind := 'copy' FROM pgtick.health WHERE unconfirmed_copy;
        WITH alert AS (
            UPDATE pgtick._alert SET routed = true WHERE id = ANY (ARRAY(
                SELECT id FROM pgtick._alert
                WHERE NOT routed AND raised_at > now() - interval '1 day'
                  AND kind = coalesce(only_kind, kind)
                ORDER BY raised_at LIMIT 2000 FOR UPDATE SKIP LOCKED))
            RETURNING id, owner, channels
        )
        INSERT INTO pgtick._delivery (alert_id, channel)
        SELECT id, unnest(channels) FROM alert
        UNION  -- A name that is mistyped or forbidden must not silence the job.
        SELECT alert.id, c.name FROM alert, pgtick._channel c
        WHERE c.is_default AND (alert.channels IS NULL OR EXISTS (
            SELECT FROM unnest(alert.channels) AS wanted
            LEFT JOIN pgtick._channel named ON named.name = wanted
            WHERE NOT pgtick._may_name(named, alert.owner)));
    END IF;
    RETURN ARRAY(
        SELECT name FROM pgtick._channel c
        WHERE name = ANY (mine) AND greatest(free_at, spent_until) <= now()
          AND (SELECT true FROM pgtick._delivery WHERE channel = c.name AND status = 'pending'
               ORDER BY alert_id LIMIT 1));
END $$;

-- Leases a channel, and gives its oldest pending alerts. None if another node was quicker.
CREATE OR REPLACE FUNCTION pgtick._take_alerts(
    wanted text, token bigint, lease interval, most integer
) RETURNS TABLE (
    id bigint, raised_at timestamptz, kind text, job_id bigint, job_name text, owner text,
    run_id bigint, message text, database text
) LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    target pgtick._channel := c FROM pgtick._channel c
        WHERE name = wanted AND greatest(free_at, spent_until) <= now() FOR UPDATE SKIP LOCKED;
BEGIN
    -- Until a node has noticed a copy, the alerts in it are the original's.
    IF target.name IS NULL OR (
        SELECT format('%s/%s', system_identifier, database_oid) <> pgtick._whereabouts()
        FROM pgtick._site
    ) THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH next AS (
        SELECT a.*, a.channels IS NULL OR pgtick._may_name(target, a.owner) AS allowed
        FROM (SELECT alert_id FROM pgtick._delivery WHERE channel = wanted AND status = 'pending'
              ORDER BY alert_id LIMIT most) AS d
        JOIN pgtick._alert a ON a.id = d.alert_id
    ), refused AS (
        UPDATE pgtick._delivery
        SET status = 'failed', error = 'the job''s owner is not among this channel''s roles'
        WHERE channel = wanted AND alert_id = ANY (ARRAY(SELECT id FROM next WHERE NOT allowed))
    )
    SELECT id, raised_at, kind, job_id, job_name, pg_get_userbyid(owner)::text COLLATE "default",
           run_id, left(message, 1000), current_database()::text COLLATE "default"
    FROM next WHERE allowed ORDER BY id;
    IF FOUND THEN
        UPDATE pgtick._channel SET sender = token, free_at = now() + lease WHERE name = wanted;
    END IF;
END $$;

-- Records one try. A channel may send ten messages at once, and then one for each `spacing`.
CREATE OR REPLACE FUNCTION pgtick._settle_alerts(
    wanted text, token bigint, alerts bigint[], outcome text, problem text, spacing interval
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgtick._channel
    SET sender = NULL,
        failures = CASE outcome WHEN 'pending' THEN failures + 1 ELSE 0 END,
        free_at = now() + CASE outcome
            WHEN 'pending' THEN least(2 ^ least(failures, 10), 300) ELSE 0 END * interval '1 second',
        spent_until = CASE outcome
            WHEN 'sent' THEN greatest(spent_until, now() - 9 * spacing) + spacing ELSE spent_until END
    WHERE name = wanted AND sender = token;
    UPDATE pgtick._delivery
    SET status = outcome, attempts = attempts + 1, error = problem,
        sent_at = CASE outcome WHEN 'sent' THEN now() END
    WHERE channel = wanted AND alert_id = ANY (alerts) AND status = 'pending';
END $$;

-- After a day, an alert is given up and a channel that no node has offered is forgotten.
CREATE OR REPLACE FUNCTION pgtick._expire_alerts() RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE pgtick._delivery SET status = 'failed',
        error = 'given up after a day: ' || coalesce(error, 'no node with this channel sent it')
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgtick._delivery
        WHERE status = 'pending'
          AND (SELECT raised_at FROM pgtick._alert WHERE id = alert_id) < now() - interval '1 day'
        LIMIT 10000 FOR UPDATE SKIP LOCKED));
    DELETE FROM pgtick._channel WHERE seen_at < now() - interval '1 day';
END $$;
