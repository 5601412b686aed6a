-- Alerts, and what has become of them.

CREATE OR REPLACE VIEW pgtick.alert WITH (security_barrier) AS
SELECT id, raised_at, kind, job_id, job_name, owner, run_id, message FROM pgtick._alert
WHERE (SELECT pgtick._is_admin()) OR owner = (SELECT pgtick._caller());

CREATE OR REPLACE VIEW pgtick.alert_delivery WITH (security_barrier) AS
SELECT d.alert_id, a.raised_at, a.kind, a.job_id, a.job_name, d.channel, d.status, d.attempts,
       d.sent_at,
       coalesce(d.error, CASE WHEN d.status = 'pending' AND c.name IS NULL
                              THEN 'no node has a channel of this name' END) AS error
FROM pgtick._delivery d JOIN pgtick._alert a ON a.id = d.alert_id
LEFT JOIN pgtick._channel c ON c.name = d.channel
WHERE (SELECT pgtick._is_admin()) OR a.owner = (SELECT pgtick._caller());

-- The channels that the caller may name.
CREATE OR REPLACE VIEW pgtick.alert_channel WITH (security_barrier) AS
SELECT name, is_default, seen_at, failures FROM pgtick._channel
WHERE pgtick._caller() IS NOT NULL
  AND (pgtick._is_admin() OR is_default OR current_user = ANY (roles));

GRANT SELECT ON pgtick.alert, pgtick.alert_delivery, pgtick.alert_channel TO PUBLIC;
