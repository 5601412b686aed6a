-- What jobs share: the installation's settings, groups and calendars.

CREATE OR REPLACE FUNCTION pgtick._zone_name(spelling text) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known text;
BEGIN
    IF spelling IS NULL THEN
        RETURN (SELECT timezone FROM pgtick._installation);
    END IF;
    SELECT name INTO known FROM pgtick._zone WHERE folded = lower(spelling COLLATE "C");
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('timezone "%s" is not known', spelling),
            HINT = 'Use an IANA name, such as UTC or Europe/Berlin.';
    END IF;
    RETURN known;
END $$;

CREATE OR REPLACE FUNCTION pgtick._on_setting_change() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgtick._require_admin('change its settings');
    NEW.timezone := pgtick._zone_name(NEW.timezone);
    NOTIFY pgtick;
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER check_values
BEFORE UPDATE OF timezone, paused, keep_for, keep_last ON pgtick._installation
FOR EACH ROW EXECUTE FUNCTION pgtick._on_setting_change();

CREATE OR REPLACE VIEW pgtick.setting WITH (security_barrier) AS
SELECT timezone, paused, keep_for, keep_last FROM pgtick._installation
WHERE pgtick._caller() IS NOT NULL;
GRANT SELECT ON pgtick.setting TO PUBLIC;

-- Anyone who is let in may use a group or a calendar; only its owner may change it.
CREATE OR REPLACE FUNCTION pgtick._guard_shared() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pgtick._is_admin() AND (
        coalesce(OLD.owner, NEW.owner) = pgtick._caller()
        AND coalesce(NEW.owner, OLD.owner) = pgtick._caller()
    ) IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            'only its owner may change the %s "%s"', TG_ARGV[0], coalesce(OLD.name, NEW.name));
    END IF;
    RETURN coalesce(NEW, OLD);
END $$;
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON pgtick._group
FOR EACH ROW EXECUTE FUNCTION pgtick._guard_shared('group');
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON pgtick._calendar
FOR EACH ROW EXECUTE FUNCTION pgtick._guard_shared('calendar');

CREATE OR REPLACE FUNCTION pgtick._on_calendar_change() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO pgtick._replan (job_id) SELECT id FROM pgtick._job WHERE calendar = NEW.name;
    NOTIFY pgtick;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER replan AFTER UPDATE OF dates ON pgtick._calendar
FOR EACH ROW EXECUTE FUNCTION pgtick._on_calendar_change();

CREATE OR REPLACE VIEW pgtick.concurrency_group WITH (security_barrier) AS
SELECT name, max_running, owner, id FROM pgtick._group WHERE pgtick._caller() IS NOT NULL;

CREATE OR REPLACE VIEW pgtick.calendar WITH (security_barrier) AS
SELECT name, dates, owner FROM pgtick._calendar WHERE pgtick._caller() IS NOT NULL;

GRANT SELECT, INSERT, UPDATE, DELETE ON pgtick.concurrency_group, pgtick.calendar TO PUBLIC;
