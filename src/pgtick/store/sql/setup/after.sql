UPDATE pgtick._installation SET version = {{ version }};
INSERT INTO pgtick._zone
SELECT lower(name COLLATE "C"), name FROM string_to_table({{ zone_names | literal }}, ' ') AS name
ON CONFLICT DO NOTHING;
NOTIFY pgtick;

-- Takes back what default privileges gave away: PUBLIC may execute any new function,
-- and a database may grant every new table to some role.
DO $$
DECLARE
    item record;
BEGIN
    EXECUTE current_setting('pgtick.revoke_again');  -- see closed.sql

    FOR item IN
        SELECT DISTINCT c.oid::regclass AS name,
               CASE WHEN acl.grantee = 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS role,
               acl.privilege_type
        FROM pg_class c, aclexplode(c.relacl) AS acl
        WHERE c.relnamespace::regnamespace::text
                  IN ('pgtick'{% for schema in dialect_schemas %}, '{{ schema }}'{% endfor %})
          AND acl.grantee <> c.relowner
          AND c.xmin = pg_current_xact_id()::xid
          AND (acl.privilege_type = 'TRIGGER' AND c.relkind = 'v'
               OR c.relnamespace = 'pgtick'::regnamespace AND (
                   c.relname LIKE '\_%' AND c.relname NOT LIKE '\_my\_%'
                   OR c.relname IN ('permission', 'setting', 'node', 'attempt', 'step_run',
                                    'backfill_status', 'alert', 'alert_channel')
                   AND acl.privilege_type <> 'SELECT'))
    LOOP
        EXECUTE format('REVOKE %s ON %s FROM %s', item.privilege_type, item.name, item.role);
    END LOOP;

    -- Attached to a table of the caller's own, these would act on rows that the caller made up.
    FOR item IN
        SELECT p.oid::regprocedure AS name,
               CASE WHEN acl.grantee = 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END AS role
        FROM pg_proc p, aclexplode(coalesce(p.proacl, acldefault('f', p.proowner))) AS acl
        WHERE p.pronamespace::regnamespace::text
                  IN ('pgtick'{% for schema in dialect_schemas %}, '{{ schema }}'{% endfor %})
          AND p.prosecdef AND p.prorettype = 'trigger'::regtype AND p.proname LIKE '\_%'
          AND acl.grantee <> p.proowner
    LOOP
        EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM %s', item.name, item.role);
    END LOOP;
END $$;
