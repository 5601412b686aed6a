-- Checks the server, and becomes the schema's owner if there is one.
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL standard_conforming_strings = on;
SET LOCAL client_min_messages = warning;

DO $$
DECLARE
    owner name := pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'pgtick';
    missing text;
BEGIN
    IF current_setting('server_version_num')::integer < 140000 THEN
        RAISE feature_not_supported USING MESSAGE = format(
            'pgtick needs PostgreSQL 14 or later, not %s', current_setting('server_version'));
    END IF;
    PERFORM set_config('role', owner, true) WHERE owner <> current_user;
    SELECT string_agg(name, ', ') INTO missing
    FROM unnest(ARRAY['pg_current_xact_id()', 'pg_xact_status(xid8)', 'pg_control_system()',
                      'pg_stat_get_activity(integer)', 'pg_terminate_backend(integer,bigint)']) AS name
    WHERE has_function_privilege(to_regprocedure(name), 'EXECUTE') IS NOT TRUE;
    IF missing IS NOT NULL THEN
        RAISE feature_not_supported USING MESSAGE = format(
            'pgtick cannot commit runs exactly once on this server: role "%s" cannot call %s',
            current_user, missing);
    END IF;
END $$;
