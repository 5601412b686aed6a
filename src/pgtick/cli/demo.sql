-- A small shop, and the jobs that look after it.
SET search_path = public;

CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    placed_at timestamptz NOT NULL DEFAULT now(),
    amount numeric(8, 2) NOT NULL DEFAULT 5 + random() * 200
);
INSERT INTO orders (placed_at) SELECT now() - random() * interval '7 days' FROM generate_series(1, 5000);
CREATE TABLE hourly_sales (hour timestamptz PRIMARY KEY, total numeric NOT NULL);
CREATE TABLE reports (made_at timestamptz DEFAULT now(), orders bigint, total numeric);
CREATE MATERIALIZED VIEW daily_sales AS
SELECT placed_at::date AS day, count(*) AS orders, sum(amount) AS total FROM orders GROUP BY 1;
CREATE TABLE events AS
SELECT id, now() - id * interval '1 minute' AS happened_at FROM generate_series(1, 200000) AS id;
ALTER TABLE events ADD PRIMARY KEY (id);

-- Every other run fails for good. The rest succeed at their second attempt.
CREATE FUNCTION fetch_exchange_rates() RETURNS numeric LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('pgtick.attempt')::integer = 1
        OR extract(second FROM current_setting('pgtick.scheduled_at')::timestamptz)::integer % 40 <> 20
    THEN
        RAISE EXCEPTION 'the rates service did not answer';
    END IF;
    RETURN round(1 + random()::numeric / 10, 4);
END $$;

-- pg_cron's interface works as it is.
SELECT cron.schedule('take-orders', '2 seconds',
    'INSERT INTO orders SELECT FROM generate_series(0, (random() * 20)::integer)');
SELECT cron.schedule('nightly-vacuum', '0 3 * * *', 'VACUUM ANALYZE');

SELECT pgtick.schedule('sync-exchange-rates', '20 seconds', 'SELECT fetch_exchange_rates()',
    retries => 2, retry_delay => '1 second', timeout => '10 seconds');

SELECT pgtick.schedule('hourly-rollup', '5 * * * *', $$INSERT INTO hourly_sales
SELECT date_trunc('hour', placed_at), sum(amount) FROM orders
WHERE date_trunc('hour', placed_at + interval '1 hour')
    = date_trunc('hour', current_setting('pgtick.scheduled_at')::timestamptz)
GROUP BY 1 ON CONFLICT (hour) DO UPDATE SET total = excluded.total$$, missed => 'all');

-- A chain: its steps commit together, or not at all.
SELECT pgtick.schedule('close-the-books', '15 seconds');
INSERT INTO pgtick.step (job_id, name, command)
SELECT job.id, step.name, step.command
FROM pgtick.job, (VALUES
    (1, 'drop test orders', 'DELETE FROM orders WHERE amount < 6'),
    (2, 'refresh totals', 'REFRESH MATERIALIZED VIEW daily_sales'),
    (3, 'record', 'INSERT INTO reports (orders, total) SELECT sum(orders), sum(total) FROM daily_sales')
) AS step (number, name, command)
WHERE job.name = 'close-the-books' ORDER BY step.number;

SELECT pgtick.schedule('sales-report', NULL, 'SELECT * FROM daily_sales ORDER BY day DESC',
    depends_on => '{close-the-books}');

SELECT pgtick.schedule('analyze-reports', NULL, 'ANALYZE reports', depends_on => '{close-the-books}');
SELECT pgtick.schedule('publish-dashboard', NULL, 'NOTIFY dashboard',
    depends_on => '{sales-report, analyze-reports}');

-- It sleeps longer as orders come in, to show what a job that slows down looks like.
SELECT pgtick.schedule('rebuild-search-index', '3 seconds',
    'SELECT pg_sleep(least(((max(id) - 5000) / 400.0) ^ 2, 2)) FROM orders');

-- A batch loop: one small transaction after another, until no old row is left.
SELECT pgtick.schedule('purge-old-events', '*/10 * * * *', $$DELETE FROM events WHERE id IN (
    SELECT id FROM events WHERE happened_at < now() - interval '7 days' LIMIT 250)$$,
    repeat => 'until_no_rows', repeat_pause => '250 milliseconds');

SELECT pgtick.schedule('monthly-reindex', '30 4 * * sun#1', 'REINDEX TABLE CONCURRENTLY orders',
    timezone => 'Europe/Berlin', active => false);

-- So that there is something to see at once.
SELECT pgtick.run_now(name) FROM pgtick.job
WHERE name IN ('sync-exchange-rates', 'close-the-books', 'purge-old-events');
SELECT pgtick.backfill('hourly-rollup', now() - interval '1 day', now());
