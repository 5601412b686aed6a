-- What a node asks about the server while it runs jobs.

-- engine.run.Login, as a JSON array.
CREATE OR REPLACE FUNCTION pgtick._login(role oid, database text) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN json_build_array(
        role::bigint, database, r.rolname, d.oid IS NOT NULL, pg_has_role(r.oid, 'MEMBER'),
        has_table_privilege(r.oid, 'pgtick._job'::regclass, 'TRIGGER'),
        (SELECT json_agg(capability) FROM pgtick._permission p WHERE p.role = _login.role),
        md5(concat_ws(
            ' ', r.rolname, r.rolcanlogin, r.rolvaliduntil < now(), r.rolconnlimit = 0, r.rolsuper,
            d.oid, d.datallowconn, has_database_privilege(r.oid, d.oid, 'CONNECT'),
            ARRAY(SELECT s::text FROM pg_db_role_setting s
                  WHERE setdatabase IN (0, d.oid) AND setrole IN (0, r.oid)))),
        database <> current_database()
            AND (SELECT copy_seen_at IS NOT NULL AND copy_shares_server FROM pgtick._site))
    FROM (SELECT) AS one
    LEFT JOIN pg_roles r ON r.oid = role
    LEFT JOIN pg_database d ON d.datname = database::name;
END $$;

-- Whether a new connection of this role to this database would be one too many.
CREATE OR REPLACE FUNCTION pgtick._is_full(role oid, database text) RETURNS boolean
LANGUAGE sql STABLE
RETURN (
    SELECT count(*) >= current_setting('max_connections')::integer
                       - current_setting('superuser_reserved_connections')::integer
        OR count(*) FILTER (WHERE usesysid = role)
           >= (SELECT rolconnlimit FROM pg_roles WHERE oid = role AND rolconnlimit > 0)
        OR count(*) FILTER (WHERE datname = database)
           >= (SELECT datconnlimit FROM pg_database WHERE datname = database AND datconnlimit > 0)
    FROM pg_stat_activity WHERE usesysid IS NOT NULL AND datid IS NOT NULL);

-- What batch loops give way to. The lag is NULL if this role may not see it.
CREATE OR REPLACE FUNCTION pgtick._strain() RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN json_build_object(
        'locks', EXISTS (
            -- Nodes that take turns, and runs that do so by an advisory lock, hold nobody up.
            -- Nor does the instant that it takes to add a page to a table.
            SELECT FROM pg_locks l WHERE NOT granted AND locktype <> 'extend' AND NOT EXISTS (
                SELECT FROM pg_stat_get_activity(l.pid)
                WHERE application_name ^@ CASE l.locktype WHEN 'advisory' THEN 'pgtick '
                                                          ELSE 'pgtick node ' END)),
        'lag', (SELECT CASE WHEN count(*) = count(state) THEN coalesce(max(
                    date_part('epoch', replay_lag)) FILTER (WHERE replay_lsn < pg_current_wal_flush_lsn()),
                    0) END
                FROM pg_stat_replication));
END $$;

-- Whether a session with a name that matches waits for that backend.
CREATE OR REPLACE FUNCTION pgtick._blocks(holder integer, names text) RETURNS boolean
LANGUAGE sql
RETURN EXISTS (
    SELECT FROM pg_stat_get_activity(NULL)
    WHERE CASE WHEN application_name ~ names THEN holder = ANY (pg_blocking_pids(pid)) END);

-- committed, aborted or in progress; NULL if this server cannot say.
CREATE OR REPLACE FUNCTION pgtick._fate(xid xid8) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_xact_status(xid);
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN NULL;
END $$;
