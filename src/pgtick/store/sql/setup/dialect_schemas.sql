-- A dialect's schema is known for ours by its comment. Any other of that name is left alone.
{%- for schema in dialect_schemas %}
DO $$
BEGIN
    IF obj_description(to_regnamespace('{{ schema }}'), 'pg_namespace')
        IS DISTINCT FROM {{ dialect_mark | literal }}
    THEN
        CREATE SCHEMA {{ schema }};
        COMMENT ON SCHEMA {{ schema }} IS {{ dialect_mark | literal }};
    END IF;
END $$;
{%- endfor %}
