# Example alert rules for nodes started with --listen.
#
# They assume a scrape job named "pgtick". Every node reports the installation's figures, hence
# "max by (job)": give each installation a scrape job of its own.
groups:
  - name: pgtick
    rules:
      - alert: PgtickNoReadyNode
        expr: absent(pgtick_ready{job="pgtick"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No pgtick node is taking runs

      - alert: PgtickNodeDown
        expr: up{job="pgtick"} == 0 or pgtick_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down or has lost the database"

      - alert: PgtickRunsAreLate
        expr: max by (job) (pgtick_longest_wait_seconds) > 300 unless max by (job) (pgtick_paused) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A run has waited {{ $value | humanizeDuration }} to start"

      - alert: PgtickJobsInTrouble
        expr: max by (job, kind) (pgtick_incidents{kind=~"failure|unknown|no_success|stuck"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} job(s) have an open {{ $labels.kind }} incident: see pgtick.alert"

      - alert: PgtickAlertsNotDelivered
        expr: max by (job, channel) (pgtick_pending_alerts) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Channel {{ $labels.channel }} takes no alerts: see pgtick.alert_delivery"

      - alert: PgtickAllJobsPaused
        expr: max by (job) (pgtick_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: All jobs have been paused for an hour

      - alert: PgtickUnconfirmedCopy
        expr: max by (job) (pgtick_unconfirmed_copy) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The database is a restored copy, and some work waits for "pgtick confirm-copy"
