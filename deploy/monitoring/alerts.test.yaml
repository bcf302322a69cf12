# promtool test rules alerts.test.yaml
rule_files:
  - alerts.yaml
evaluation_interval: 1m
tests:
  - name: two replicas report one old hold, which then settles
    interval: 1m
    input_series:
      - series: belay_oldest_unsettled_hold_seconds{instance="a"}
        values: 0+60x79 0x10
      - series: belay_oldest_unsettled_hold_seconds{instance="b"}
        values: 0+60x79 0x10
    alert_rule_test:
      - eval_time: 60m
        alertname: BelayHoldUnsettled
        exp_alerts: []
      - eval_time: 70m
        alertname: BelayHoldUnsettled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A workspace is still held over an hour after its run ended.
              runbook_url: doc/runbook.md#a-hold-does-not-settle
      - eval_time: 85m
        alertname: BelayHoldUnsettled
        exp_alerts: []

  - name: a short backlog passes, and a long one pages
    interval: 1m
    input_series:
      - series: belay_missed_deadlines
        values: 3 3 3 0 0 1x10
    alert_rule_test:
      - eval_time: 2m
        alertname: BelayDeadlinesMissed
        exp_alerts: []
      - eval_time: 11m
        alertname: BelayDeadlinesMissed
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Recovery's workers are over a minute behind.
              runbook_url: doc/runbook.md#deadlines-are-missed

  - name: an action grows old
    interval: 1m
    input_series:
      - series: belay_oldest_board_action_seconds
        values: 0+60x300
    alert_rule_test:
      - eval_time: 4h
        alertname: BelayBoardActionWaiting
        exp_alerts: []
      - eval_time: 4h10m
        alertname: BelayBoardActionWaiting
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An action that the board owns has been open for over four hours.
              runbook_url: doc/runbook.md#an-action-waits-for-the-board

  - name: only the installation with an unknown effect is named
    interval: 1m
    input_series:
      - series: belay_unknown_effects{namespace="one"}
        values: 1x40
      - series: belay_unknown_effects{namespace="two"}
        values: 0x40
    alert_rule_test:
      - eval_time: 20m
        alertname: BelayEffectUnknown
        exp_alerts: []
      - eval_time: 35m
        alertname: BelayEffectUnknown
        exp_alerts:
          - exp_labels: {severity: warning, namespace: one}
            exp_annotations:
              summary: An effect may or may not have happened, and its task waits for a person.
              runbook_url: doc/runbook.md#an-effect-is-unknown

  - name: files stay owed
    interval: 1m
    input_series:
      - series: belay_owed_saves
        values: 1x70
    alert_rule_test:
      - eval_time: 50m
        alertname: BelayFilesOwed
        exp_alerts: []
      - eval_time: 65m
        alertname: BelayFilesOwed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A sandbox has files that were neither saved nor attached for certain.
              runbook_url: doc/runbook.md#files-are-owed

  - name: a tenth of the saves fail, and then half
    interval: 1m
    input_series:
      - series: belay_save_duration_seconds_count{outcome="saved"}
        values: 0+9x100
      - series: belay_save_duration_seconds_count{outcome="failed"}
        values: 0+1x39 40+9x60
    alert_rule_test:
      - eval_time: 39m
        alertname: BelaySavesFailing
        exp_alerts: []
      - eval_time: 80m
        alertname: BelaySavesFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over a quarter of the attempts at saving fail.
              runbook_url: doc/runbook.md#saves-fail

  - name: quick saves, and then slow ones
    interval: 1m
    input_series:
      - series: belay_save_duration_seconds_bucket{outcome="saved", le="180"}
        values: 0+2x59 120x90
      - series: belay_save_duration_seconds_bucket{outcome="saved", le="600"}
        values: 0+2x150
      - series: belay_save_duration_seconds_bucket{outcome="saved", le="+Inf"}
        values: 0+2x150
    alert_rule_test:
      - eval_time: 59m
        alertname: BelaySavesSlow
        exp_alerts: []
      - eval_time: 120m
        alertname: BelaySavesSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over a tenth of the saves take more than three minutes.
              runbook_url: doc/runbook.md#saves-are-slow

  - name: one replica is not ready, and then neither is
    interval: 1m
    input_series:
      - series: belay_ready{service_name="belay-recovery", instance="a"}
        values: 0x30
      - series: belay_ready{service_name="belay-recovery", instance="b"}
        values: 1x19 0x10
    alert_rule_test:
      - eval_time: 5m
        alertname: BelayReplicaNotReady
        exp_alerts: []
      - eval_time: 15m
        alertname: BelayReplicaNotReady
        exp_alerts:
          - exp_labels: {severity: warning, service_name: belay-recovery, instance: a}
            exp_annotations:
              summary: A replica has not been ready for ten minutes.
              runbook_url: doc/runbook.md#a-replica-is-not-ready
      - eval_time: 15m
        alertname: BelayServiceNotReady
        exp_alerts: []
      - eval_time: 25m
        alertname: BelayServiceNotReady
        exp_alerts:
          - exp_labels: {severity: critical, service_name: belay-recovery}
            exp_annotations:
              summary: No replica of a service is ready.
              runbook_url: doc/runbook.md#a-replica-is-not-ready

  - name: refusals are no failures, and health checks hide none
    interval: 1m
    input_series:
      - series: belay_call_duration_seconds_count{service_name="belay-recovery", method="m", code="NotFound"}
        values: 0+50x60
      - series: belay_call_duration_seconds_count{service_name="belay-recovery", method="other", code="Ok"}
        values: 0+1000x60
      - series: belay_call_duration_seconds_count{service_name="belay-recovery", method="m", code="Unavailable"}
        values: 0x19 0+10x40
    alert_rule_test:
      - eval_time: 19m
        alertname: BelayCallsFailing
        exp_alerts: []
      - eval_time: 45m
        alertname: BelayCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, service_name: belay-recovery}
            exp_annotations:
              summary: Over 5% of a service's calls fail through no fault of the caller.
              runbook_url: doc/runbook.md#calls-fail

  - name: the census stops
    interval: 1m
    input_series:
      - series: belay_live_runs
        values: 0x20
    alert_rule_test:
      - eval_time: 20m
        alertname: BelayCensusAbsent
        exp_alerts: []
      - eval_time: 40m
        alertname: BelayCensusAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of recovery reports its gauges, so the alerts on them cannot fire.
              runbook_url: doc/runbook.md#the-gauges-are-absent
