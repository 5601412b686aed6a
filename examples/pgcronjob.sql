-- Four job functions to try cron.Register with. Load them as the role that installed pgtick:
--
--     psql -f examples/pgcronjob.sql
--     psql -c "SELECT cron.Register('cron.Example_No_Sleep(integer)')"

-- Returns at once. One call in 10,000 says that the work is done.
CREATE OR REPLACE FUNCTION cron.Example_No_Sleep(_ProcessID integer) RETURNS batchjobstate
LANGUAGE sql AS $$
    SELECT CASE WHEN random() < 0.0001 THEN 'DONE' ELSE 'AGAIN' END::batchjobstate
$$;

-- One call in 10 fails.
CREATE OR REPLACE FUNCTION cron.Example_Random_Error(_ProcessID integer) RETURNS batchjobstate
LANGUAGE plpgsql AS $$
BEGIN
    IF random() < 0.1 THEN
        RAISE 'process % was unlucky', _ProcessID;
    END IF;
    RETURN 'AGAIN';
END $$;

-- Takes 1 to 2 seconds.
CREATE OR REPLACE FUNCTION cron.Example_Random_Sleep(_ProcessID integer) RETURNS batchjobstate
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_sleep(1 + random());
    RETURN 'AGAIN';
END $$;

CREATE TABLE IF NOT EXISTS public.example_row (id integer PRIMARY KEY, updates bigint NOT NULL);
INSERT INTO public.example_row VALUES (1, 0) ON CONFLICT DO NOTHING;

-- Holds one row's lock for up to a second, so its processes wait for each other.
-- One call in 100 says that the work is done.
CREATE OR REPLACE FUNCTION cron.Example_Update_Same_Row(_ProcessID integer) RETURNS batchjobstate
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE public.example_row SET updates = updates + 1;
    PERFORM pg_sleep(random());
    RETURN CASE WHEN random() < 0.01 THEN 'DONE' ELSE 'AGAIN' END;
END $$;
