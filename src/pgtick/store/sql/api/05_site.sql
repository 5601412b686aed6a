-- Telling the database that pgtick was installed in from a restored or cloned copy of it.

CREATE OR REPLACE FUNCTION pgtick._whereabouts() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER
RETURN (SELECT format('%s/%s', system_identifier, d.oid)
        FROM pg_control_system(), pg_database d WHERE d.datname = current_database());

-- Whether a run from this lane would reach, from an unconfirmed copy, what the original reaches.
CREATE OR REPLACE FUNCTION pgtick._leaves_copy(site pgtick._site, lane jsonb) RETURNS boolean
LANGUAGE sql STABLE
RETURN site.copy_seen_at IS NOT NULL AND (
    lane -> 4 <> 'null' OR site.copy_shares_server AND lane ->> 1 <> current_database());
