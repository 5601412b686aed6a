-- pg_timetable's cron arithmetic, in the session's time zone. Nodes never use it: tests hold it to
-- the evaluator in schedule/.

CREATE OR REPLACE FUNCTION timetable._cron_field(field text, low integer, high integer, cycle integer)
RETURNS integer[] LANGUAGE sql IMMUTABLE STRICT
RETURN ARRAY(
    SELECT DISTINCT CASE WHEN value > high THEN value - cycle ELSE value END
    FROM regexp_matches(field, '(?:[*]|([0-9]+)(?:-([0-9]+))?)(?:/([0-9]+))?', 'g') AS item,
         coalesce(item[1]::integer, low) AS first,
         coalesce(item[2]::integer, CASE WHEN item[3] IS NULL THEN item[1]::integer END, high) AS last,
         generate_series(first, last + CASE WHEN last < first THEN cycle ELSE 0 END,
                         coalesce(item[3]::integer, 1)) AS value
    ORDER BY 1);

CREATE OR REPLACE FUNCTION timetable.cron_split_to_arrays(
    cron text, OUT mins integer[], OUT hours integer[], OUT days integer[], OUT months integer[],
    OUT dow integer[]
) LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    fields text[] := regexp_split_to_array(btrim(cron, E' \t\r\n'), '\s+');
BEGIN
    PERFORM cron::timetable.cron;
    IF cardinality(fields) <> 5 OR cron !~ '^[0-9*,/\s-]+$' THEN
        RAISE feature_not_supported USING
            MESSAGE = format('this function reads only five numeric fields, not "%s"', cron),
            HINT = 'pgtick.job_status.next_run_at has the next time of any schedule.';
    END IF;
    mins := timetable._cron_field(fields[1], 0, 59, 60);
    hours := timetable._cron_field(fields[2], 0, 23, 24);
    days := timetable._cron_field(fields[3], 1, 31, 31);
    months := timetable._cron_field(fields[4], 1, 12, 12);
    dow := timetable._cron_field(fields[5], 0, 7, 7);
END $$;

CREATE OR REPLACE FUNCTION timetable.cron_months(from_ts timestamptz, allowed_months integer[])
RETURNS SETOF timestamptz LANGUAGE sql STABLE STRICT
BEGIN ATOMIC
    SELECT month::timestamptz
    FROM date_trunc('month', from_ts::timestamp) AS first,
         generate_series(first, first + interval '1 year', '1 month') AS month
    WHERE extract(month FROM month) = ANY (allowed_months);
END;

CREATE OR REPLACE FUNCTION timetable._cron_dates(
    first date, last date, months integer[], days integer[], dow integer[]
) RETURNS SETOF date LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT day::date FROM generate_series(first::timestamp, last::timestamp, '1 day') AS day
    WHERE date_part('month', day) = ANY (months) AND date_part('day', day) = ANY (days)
      AND (date_part('dow', day) = ANY (dow) OR date_part('isodow', day) = ANY (dow));
END;

CREATE OR REPLACE FUNCTION timetable.cron_days(
    from_ts timestamptz, allowed_months integer[], allowed_days integer[], allowed_week_days integer[]
) RETURNS SETOF timestamptz LANGUAGE sql STABLE STRICT
BEGIN ATOMIC
    SELECT day::timestamptz
    FROM date_trunc('month', from_ts::timestamp) AS first,
         timetable._cron_dates(first::date, (first + interval '13 months')::date - 1,
                               allowed_months, allowed_days, allowed_week_days) AS day;
END;

CREATE OR REPLACE FUNCTION timetable.cron_times(allowed_hours integer[], allowed_minutes integer[])
RETURNS SETOF time LANGUAGE sql IMMUTABLE STRICT
BEGIN ATOMIC
    SELECT make_time(hour, minute, 0)
    FROM unnest(allowed_hours) AS hour, unnest(allowed_minutes) AS minute ORDER BY 1;
END;

-- The due times of some dates. A fixed time is due when the wall clock first reaches it; with a *
-- in front of its minute or hour, a schedule is due whenever the wall clock matches.
CREATE OR REPLACE FUNCTION timetable._due_times(cron text, first date, last date)
RETURNS SETOF timestamptz LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    field record := timetable.cron_split_to_arrays(cron);
    fixed boolean := cron !~ '^\s*(\S+\s+)?[*]';
BEGIN
    RETURN QUERY
    SELECT DISTINCT due.instant
    FROM timetable._cron_dates(first, last, field.months, field.days, field.dow) AS day,
         -- The zone's offsets before and after that day.
         make_interval(secs => extract(timezone FROM (day - 1)::timestamptz)) AS before,
         make_interval(secs => extract(timezone FROM (day + 2)::timestamptz)) AS after,
         timetable.cron_times(field.hours, field.mins) AS time_of_day,
         LATERAL (
             SELECT instant FROM generate_series(
                 timezone('UTC', day + time_of_day) - greatest(before, after),
                 timezone('UTC', day + time_of_day) - least(before, after), '1 minute') AS instant
             WHERE instant::timestamp = day + time_of_day OR fixed AND instant::timestamp > day + time_of_day
             ORDER BY instant LIMIT CASE WHEN fixed THEN 1 END
         ) AS due;
END $$;

CREATE OR REPLACE FUNCTION timetable.cron_runs(from_ts timestamptz, cron text)
RETURNS SETOF timestamptz LANGUAGE sql STABLE STRICT
BEGIN ATOMIC
    SELECT due FROM timetable._due_times(
        cron, from_ts::date - 1, (date_trunc('month', from_ts::timestamp) + interval '13 months')::date - 1
    ) AS due
    WHERE due > from_ts ORDER BY due;
END;

CREATE OR REPLACE FUNCTION timetable.is_cron_in_time(run_at timetable.cron, ts timestamptz)
RETURNS boolean LANGUAGE sql STABLE
RETURN run_at IS NULL
    OR date_trunc('minute', ts) IN (SELECT timetable._due_times(run_at, ts::date - 1, ts::date));

CREATE OR REPLACE FUNCTION timetable._next_after(from_ts timestamptz, cron text) RETURNS timestamptz
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    field record := timetable.cron_split_to_arrays(cron);
    day date;
    found_at timestamptz;
BEGIN
    -- A 29 February can take 40 years to fall on a given weekday again.
    FOR year IN 0 .. 40 LOOP
        FOR day IN SELECT timetable._cron_dates(
            from_ts::date - 1 + 366 * year, from_ts::date + 364 + 366 * year,
            field.months, field.days, field.dow)
        LOOP
            found_at := min(due) FROM timetable._due_times(cron, day, day) AS due WHERE due > from_ts;
            IF found_at IS NOT NULL THEN
                RETURN found_at;
            END IF;
        END LOOP;
    END LOOP;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION timetable.next_run(cron timetable.cron) RETURNS timestamptz
LANGUAGE sql STABLE
RETURN timetable._next_after(now(), cron);
