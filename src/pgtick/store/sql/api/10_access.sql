-- Who may see what. Views run with their owner's rights, so each one filters by these itself.

GRANT USAGE ON SCHEMA pgtick TO PUBLIC;

-- Superusers and the schema's owner. Nobody else has this privilege, even by a predefined role.
CREATE OR REPLACE FUNCTION pgtick._is_admin() RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN has_table_privilege('pgtick._job'::regclass, 'TRIGGER');

CREATE OR REPLACE FUNCTION pgtick._has_own_grant() RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (
    SELECT FROM pg_namespace, aclexplode(nspacl) AS acl
    WHERE nspname = 'pgtick'
      AND CASE WHEN acl.grantee <> 0 THEN pg_has_role(acl.grantee, 'USAGE') END
);

-- The current role, or NULL if it has not been let in by USAGE on one of pgtick's schemas.
CREATE OR REPLACE FUNCTION pgtick._caller() RETURNS regrole
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN pgtick._is_admin()
{%- for schema in dialect_schemas %}
    OR has_schema_privilege(to_regnamespace('{{ schema }}'), 'USAGE')
{%- endfor %}
    OR pgtick._has_own_grant()
THEN to_regrole(quote_ident(current_user)) END;

CREATE OR REPLACE FUNCTION pgtick._require_admin(action text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pgtick._is_admin() THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('only a superuser or the owner of schema pgtick may %s', action);
    END IF;
END $$;

-- For every role, since the schema's version is the first thing that a command asks.
CREATE OR REPLACE FUNCTION pgtick.schema_version() RETURNS integer
LANGUAGE sql STABLE SECURITY DEFINER
RETURN (SELECT version FROM pgtick._installation);

CREATE OR REPLACE VIEW pgtick.permission WITH (security_barrier) AS
SELECT role, capability FROM pgtick._permission
WHERE pgtick._is_admin() OR role = (SELECT pgtick._caller());
GRANT SELECT ON pgtick.permission TO PUBLIC;

CREATE OR REPLACE FUNCTION pgtick.allow(role regrole, VARIADIC capabilities text[]) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO pgtick._permission SELECT role, unnest(capabilities) ON CONFLICT DO NOTHING;
END;

CREATE OR REPLACE FUNCTION pgtick.disallow(role regrole, VARIADIC capabilities text[]) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM pgtick._permission p
    WHERE p.role = disallow.role AND p.capability = ANY (capabilities);
END;
