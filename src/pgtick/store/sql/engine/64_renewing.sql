-- An old snapshot keeps every dead row of a hot table, and each lookup must then step over all of
-- its job's. Only TRUNCATE gets rid of them, so the live rows are taken out and put back.
-- That snapshot then finds the table empty, so this stays away from whatever makes copies.
CREATE OR REPLACE FUNCTION pgtick._renew(hot regclass, most_dead bigint) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
DECLARE
    oldest integer := max(greatest(age(backend_xmin), age(backend_xid)))
        FROM pg_stat_activity WHERE datid IS NOT NULL AND pid <> pg_backend_pid();
    columns text := string_agg(quote_ident(attname), ', ') FROM pg_attribute
        WHERE attrelid = hot AND attnum > 0 AND NOT attisdropped AND attgenerated = '';
BEGIN
    IF oldest IS NULL OR pg_stat_get_dead_tuples(hot) <= most_dead
        OR EXISTS (SELECT FROM pg_publication_tables
                   WHERE format('%I.%I', schemaname, tablename) = hot::text)
        OR EXISTS (SELECT FROM pg_replication_slots WHERE age(xmin) > oldest / 2)
        OR EXISTS (
            SELECT FROM pg_stat_activity a
            WHERE datid IS NULL AND age(backend_xmin) > oldest / 2  -- a standby's query
               OR datname = current_database() AND application_name = 'pg_dump'
               OR NOT application_name ^@ 'pgtick node '
                  AND pid IN (SELECT pid FROM pg_locks WHERE relation = hot))
    THEN
        RETURN false;
    END IF;
    LOCK pgtick._turn IN EXCLUSIVE MODE;
    EXECUTE format($renew$
        DO $do$
        DECLARE
            kept %1$s[];
        BEGIN
            LOCK %1$s;
            kept := ARRAY(SELECT live FROM %1$s live);
            TRUNCATE %1$s;
            INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM unnest(kept);
        END $do$
    $renew$, hot, columns);
    RETURN true;
END $$;
