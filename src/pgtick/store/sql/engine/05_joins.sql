-- Equality that the planner can meet only by probing the index on `key`. Hot tables are often
-- empty when their statistics are taken, and it then reads one whole for every row of a batch.
-- It will not scan an index for a condition like this, and control sessions forbid table scans.
CREATE OR REPLACE FUNCTION pgtick._probe(key bigint, wanted bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN key >= wanted AND key <= wanted;
