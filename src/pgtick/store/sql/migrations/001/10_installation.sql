-- The tables in this folder are private: people use the views and functions in api/.
-- Each has a primary key, so that a FOR ALL TABLES publication can carry it. None uses row
-- security, which would make pg_dump fail for a backup role that only has pg_read_all_data.

CREATE SCHEMA pgtick;
COMMENT ON SCHEMA pgtick IS 'The pgtick job scheduler';

CREATE TABLE pgtick._installation (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    version integer NOT NULL,
    timezone text NOT NULL DEFAULT 'UTC',
    paused boolean NOT NULL DEFAULT false,
    keep_for interval NOT NULL DEFAULT '90 days'
        CONSTRAINT keep_for_must_be_0_to_100_years CHECK (keep_for BETWEEN '0' AND '100 years'),
    keep_last integer NOT NULL DEFAULT 100
        CONSTRAINT keep_last_must_not_be_negative CHECK (keep_last >= 0)
);
INSERT INTO pgtick._installation (version) VALUES (1);

-- What nodes know about the place they run in. Apart from the settings, which people lock.
CREATE TABLE pgtick._site (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    system_identifier bigint NOT NULL,
    database_oid oid NOT NULL,
    database_name text NOT NULL,
    copy_seen_at timestamptz,  -- set in a restored or cloned database until someone confirms it
    copy_shares_server boolean NOT NULL DEFAULT false,
    zone_rules text NOT NULL DEFAULT '',  -- the tzdata release that next times were worked out by
    clock_setbacks integer NOT NULL DEFAULT 0,
    last_heartbeat_at timestamptz  -- of nodes that are gone
);
INSERT INTO pgtick._site (system_identifier, database_oid, database_name)
SELECT system_identifier, d.oid, d.datname
FROM pg_control_system(), pg_database d WHERE d.datname = current_database();

-- The zones that nodes know. The server's own list also has spellings that they cannot read.
CREATE TABLE pgtick._zone (
    folded text COLLATE "C" PRIMARY KEY,  -- as lookups are, so that they use the index
    name text NOT NULL
);
