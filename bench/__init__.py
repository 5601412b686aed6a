"""pgtick's speed and memory targets, measured beside pg_cron, pgbench and psql."""
