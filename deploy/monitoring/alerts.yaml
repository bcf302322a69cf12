# Prometheus rules for a scrape of each replica's telemetry.listen. Every replica of recovery reports the same gauges,
# hence `max`. A namespace, where there is one, is taken for one installation.
groups:
  - name: belay-work
    rules:
      - alert: BelayHoldUnsettled
        expr: max by (namespace) (belay_oldest_unsettled_hold_seconds) > 3600
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A workspace is still held over an hour after its run ended.
          runbook_url: doc/runbook.md#a-hold-does-not-settle
      - alert: BelayDeadlinesMissed
        expr: max by (namespace) (belay_missed_deadlines) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Recovery's workers are over a minute behind.
          runbook_url: doc/runbook.md#deadlines-are-missed
      - alert: BelayBoardActionWaiting
        expr: max by (namespace) (belay_oldest_board_action_seconds) > 4 * 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An action that the board owns has been open for over four hours.
          runbook_url: doc/runbook.md#an-action-waits-for-the-board
      - alert: BelayEffectUnknown
        expr: max by (namespace) (belay_unknown_effects) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: An effect may or may not have happened, and its task waits for a person.
          runbook_url: doc/runbook.md#an-effect-is-unknown
      - alert: BelayFilesOwed
        expr: max by (namespace) (belay_owed_saves) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: A sandbox has files that were neither saved nor attached for certain.
          runbook_url: doc/runbook.md#files-are-owed
      - alert: BelaySavesFailing
        expr: |
          sum by (namespace) (rate(belay_save_duration_seconds_count{outcome="failed"}[15m]))
            / sum by (namespace) (rate(belay_save_duration_seconds_count[15m])) > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over a quarter of the attempts at saving fail.
          runbook_url: doc/runbook.md#saves-fail
      - alert: BelaySavesSlow
        expr: |
          histogram_quantile(0.9,
            sum by (namespace, le) (rate(belay_save_duration_seconds_bucket{outcome="saved"}[30m]))) > 180
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Over a tenth of the saves take more than three minutes.
          runbook_url: doc/runbook.md#saves-are-slow

  - name: belay-services
    rules:
      - alert: BelayServiceNotReady
        expr: max by (namespace, service_name) (belay_ready) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of a service is ready.
          runbook_url: doc/runbook.md#a-replica-is-not-ready
      - alert: BelayReplicaNotReady
        expr: belay_ready == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A replica has not been ready for ten minutes.
          runbook_url: doc/runbook.md#a-replica-is-not-ready
      - alert: BelayCallsFailing
        expr: |
          sum by (namespace, service_name) (rate(belay_call_duration_seconds_count{code=~"Internal|Unavailable"}[5m]))
            / sum by (namespace, service_name) (rate(belay_call_duration_seconds_count{method!="other"}[5m])) > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Over 5% of a service's calls fail through no fault of the caller.
          runbook_url: doc/runbook.md#calls-fail
      - alert: BelayCensusAbsent
        expr: absent(belay_live_runs)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No replica of recovery reports its gauges, so the alerts on them cannot fire.
          runbook_url: doc/runbook.md#the-gauges-are-absent
