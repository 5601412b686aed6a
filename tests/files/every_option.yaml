groups:
  - name: heavy
    max_running: 2
calendars:
  - name: holidays
    dates: [2030-12-25, 2031-01-01]
jobs:
  - name: report
    depends_on: [no, 010]
    steps:
      - name: first
        command: SELECT $1, $2
        parameters: [12345678901234567890123, 0.10000000000000000000001]
        more_parameters: [[1, "2"], null]
        database: postgres
        run_as: Reporter
        transaction: atomic
        checkpoint: true
        ignore_error: true
        timeout: 90s
        retries: 2
        retry_delay: 1.5 minutes
      - position: 12.5
        command: SELECT 1
        connection: service=warehouse
        autonomous: true
        use_previous: true
        active: false
      - kind: builtin
        command: Log
        more_parameters: {2: {"no": on, "<<": 1.0}, 5: true}
  - name: no
    schedule: "*/5 * * * *"
    command: |
      SELECT 'é';
        SELECT 2;
    database: postgres
    timezone: europe/berlin
    active: no
    day_rule: both
    jitter: 30
    missed: all
    missed_grace: 1 day
    starts_at: 2030-01-31 09:00
    ends_at: 2031-01-01T00:00:00Z
    window_start: 2:30
    window_end: 04:00
    calendar: holidays
    timeout: 02:30
    retries: 010
    retry_delay: 5m
    retry_max_delay: PT2H
    pause_after_failures: 3
    on_error: SELECT 3
    idempotent: true
    overlap: allow
    max_parallel: 4
    concurrency_group: heavy
    transaction: as_is
    fresh_session: true
    node: east
    exclusive: true
    remove_after_success: true
    repeat: until_done
    repeat_pause: 100 ms
    random_pause: true
    repeat_for: 1 hour
    loops: 2
    yield_to_locks: true
    yield_to_lag: 10 seconds
    history: failures
    keep_for: 1 month
    keep_runs: 50
    alerts: []
    alert_after: 26 hours
  - name: 010
    schedule: "@daily"
    command: SELECT 1
  - key: nameless
    command: SELECT 2
