-- The files that follow grant PUBLIC the use of each view anew. This notes what it lacks on those
-- that exist, so that after.sql can take back again what an administrator has revoked.
DO $$
BEGIN
    PERFORM set_config('pgtick.revoke_again', string_agg(statement, '; '), true) FROM (
        SELECT format('REVOKE %s ON %s FROM PUBLIC', privilege, c.oid::regclass)
        FROM pg_class c, unnest('{SELECT, INSERT, UPDATE, DELETE}'::text[]) AS privilege
        WHERE c.relnamespace::regnamespace::text
                  IN ('pgtick'{% for schema in dialect_schemas %}, '{{ schema }}'{% endfor %})
          AND c.relkind = 'v' AND pg_get_userbyid(c.relowner) = current_user
          AND NOT CASE privilege WHEN 'DELETE' THEN has_table_privilege('public', c.oid, privilege)
                                 ELSE has_any_column_privilege('public', c.oid, privilege) END
        UNION ALL
        SELECT 'REVOKE USAGE ON SCHEMA pgtick FROM PUBLIC'
        WHERE to_regclass('pgtick.permission') IS NOT NULL
          AND NOT has_schema_privilege('public', 'pgtick', 'USAGE')
    ) AS closed (statement);
END $$;
