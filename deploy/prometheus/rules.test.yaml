# promtool test rules deploy/prometheus/rules.test.yaml
# A check without `exp_alerts` expects silence.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: a shift tells its incident's figures, and links to it
    interval: 1m
    input_series:
      - series: shiftwatch_incident_firing{policy="bot", behavior="correct", incident="3", group="<!here>", severity="page", url="http://sw/policies/bot/incidents/3"}
        values: 1x9
      - series: shiftwatch_policy_info{policy="bot", dashboard="http://grafana/d/shiftwatch-policy?var-policy=bot"}
        values: 1x9
      - series: shiftwatch_incident_info{policy="bot", behavior="correct", incident="3", group="<!here>", moved="down", unit="share", url="http://sw/policies/bot/incidents/3"}
        values: 1x9
      - series: shiftwatch_incident_mean{policy="bot", behavior="correct", side="reference"}
        values: 0.93x9
      - series: shiftwatch_incident_mean{policy="bot", behavior="correct", side="candidate"}
        values: 0.17x9
      - series: shiftwatch_incident_change{policy="bot", behavior="correct", bound="estimate"}
        values: -0.76x9
      - series: shiftwatch_incident_change{policy="bot", behavior="correct", bound="low"}
        values: -0.9x9
      - series: shiftwatch_incident_change{policy="bot", behavior="correct", bound="high"}
        values: -0.55x9
      - series: shiftwatch_incident_onset_timestamp_seconds{policy="bot", behavior="correct"}
        values: 1700000000x9
    alert_rule_test:
      - eval_time: 2m
        alertname: ShiftwatchShift
        exp_alerts:
          - exp_labels: {policy: bot, behavior: correct, incident: "3", group: "<!here>", severity: page}
            exp_annotations:
              summary: "bot: correct went down from 93% to 17% in the group _!here_."
              description: The change is -76 points (95% interval -90 to -55). It began about 2023-11-14 22:13 UTC.
              incident_url: http://sw/policies/bot/incidents/3
              dashboard_url: http://grafana/d/shiftwatch-policy?var-policy=bot
              runbook: docs/runbook.md#shiftwatchshift

  - name: it says when the reference is what moved
    interval: 1m
    input_series:
      - series: shiftwatch_incident_firing{policy="bot", behavior="correct", incident="3", severity="page", url="http://sw/policies/bot/incidents/3"}
        values: 1x9
      - series: shiftwatch_policy_info{policy="bot", dashboard="http://grafana/d/shiftwatch-policy?var-policy=bot"}
        values: 1x9
      - series: shiftwatch_incident_info{policy="bot", behavior="correct", incident="3", moved="down", unit="s", side="reference", since="start", url="http://sw/policies/bot/incidents/3"}
        values: 1x9
      - series: shiftwatch_incident_mean{policy="bot", behavior="correct", side="reference"}
        values: 0.93x9
      - series: shiftwatch_incident_mean{policy="bot", behavior="correct", side="candidate"}
        values: 0.17x9
      - series: shiftwatch_incident_change{policy="bot", behavior="correct", bound="estimate"}
        values: -0.76x9
      - series: shiftwatch_incident_change{policy="bot", behavior="correct", bound="low"}
        values: -0.9x9
      - series: shiftwatch_incident_change{policy="bot", behavior="correct", bound="high"}
        values: -0.55x9
      - series: shiftwatch_incident_onset_timestamp_seconds{policy="bot", behavior="correct"}
        values: 1700000000x9
    alert_rule_test:
      - eval_time: 2m
        alertname: ShiftwatchShift
        exp_alerts:
          - exp_labels: {policy: bot, behavior: correct, incident: "3", severity: page}
            exp_annotations:
              summary: "bot: The reference's correct rose to 0.93, and the candidate's stays at 0.17 s."
              description: The change is -0.76 s (95% interval -0.9 to -0.55). It was there when testing began, at 2023-11-14 22:13 UTC.
              incident_url: http://sw/policies/bot/incidents/3
              dashboard_url: http://grafana/d/shiftwatch-policy?var-policy=bot
              runbook: docs/runbook.md#shiftwatchshift

  - name: a behavior without a mean has a bound
    interval: 1m
    input_series:
      - series: shiftwatch_incident_firing{policy="bot", behavior="correct", incident="3", severity="page", url="http://sw/policies/bot/incidents/3"}
        values: 1x9
      - series: shiftwatch_policy_info{policy="bot", dashboard="http://grafana/d/shiftwatch-policy?var-policy=bot"}
        values: 1x9
      - series: shiftwatch_incident_info{policy="bot", behavior="correct", incident="3", moved="changed", url="http://sw/policies/bot/incidents/3"}
        values: 1x9
      - series: shiftwatch_incident_onset_timestamp_seconds{policy="bot", behavior="correct"}
        values: 1700000000x9
      - series: shiftwatch_distance_lower{policy="bot", behavior="correct"}
        values: 0.35x9
    alert_rule_test:
      - eval_time: 2m
        alertname: ShiftwatchShift
        exp_alerts:
          - exp_labels: {policy: bot, behavior: correct, incident: "3", severity: page}
            exp_annotations:
              summary: "bot: correct changed."
              description: At least 35% of replies differ. It began about 2023-11-14 22:13 UTC.
              incident_url: http://sw/policies/bot/incidents/3
              dashboard_url: http://grafana/d/shiftwatch-policy?var-policy=bot
              runbook: docs/runbook.md#shiftwatchshift

  - name: each incident is an alert with its behavior's severity, and ends on ack or on recovery
    interval: 1m
    input_series:
      - series: shiftwatch_epoch{policy="bot"}
        values: 1x30
      - series: shiftwatch_incident_firing{policy="bot", behavior="correct", incident="1", severity="page"}
        values: _x5 1x4 0x20
      - series: shiftwatch_incident_firing{policy="bot", behavior="length", incident="2", severity="ticket"}
        values: _x5 1x9 stale
      - series: shiftwatch_incident_firing{policy="bot", behavior="correct", incident="3", group="refunds", severity="page"}
        values: _x7 1x7 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: ShiftwatchShift}
      - eval_time: 5m
        alertname: ShiftwatchShift
        exp_alerts:
          - exp_labels: {policy: bot, behavior: correct, incident: "1", severity: page}
            exp_annotations:
              summary: "bot: correct has shifted beyond its tolerance."
              description: ""
              incident_url: ""
              dashboard_url: ""
              runbook: docs/runbook.md#shiftwatchshift
          - exp_labels: {policy: bot, behavior: length, incident: "2", severity: ticket}
            exp_annotations:
              summary: "bot: length has shifted beyond its tolerance."
              description: ""
              incident_url: ""
              dashboard_url: ""
              runbook: docs/runbook.md#shiftwatchshift
      - eval_time: 7m
        alertname: ShiftwatchShift
        exp_alerts:
          - exp_labels: {policy: bot, behavior: correct, incident: "1", severity: page}
            exp_annotations:
              summary: "bot: correct has shifted beyond its tolerance."
              description: ""
              incident_url: ""
              dashboard_url: ""
              runbook: docs/runbook.md#shiftwatchshift
          - exp_labels: {policy: bot, behavior: length, incident: "2", severity: ticket}
            exp_annotations:
              summary: "bot: length has shifted beyond its tolerance."
              description: ""
              incident_url: ""
              dashboard_url: ""
              runbook: docs/runbook.md#shiftwatchshift
          - exp_labels: {policy: bot, behavior: correct, incident: "3", group: refunds, severity: page}
            exp_annotations:
              summary: "bot: correct has shifted beyond its tolerance in the group refunds."
              description: ""
              incident_url: ""
              dashboard_url: ""
              runbook: docs/runbook.md#shiftwatchshift
      - eval_time: 10m
        alertname: ShiftwatchShift
        exp_alerts:
          - exp_labels: {policy: bot, behavior: length, incident: "2", severity: ticket}
            exp_annotations:
              summary: "bot: length has shifted beyond its tolerance."
              description: ""
              incident_url: ""
              dashboard_url: ""
              runbook: docs/runbook.md#shiftwatchshift
          - exp_labels: {policy: bot, behavior: correct, incident: "3", group: refunds, severity: page}
            exp_annotations:
              summary: "bot: correct has shifted beyond its tolerance in the group refunds."
              description: ""
              incident_url: ""
              dashboard_url: ""
              runbook: docs/runbook.md#shiftwatchshift
      - {eval_time: 15m, alertname: ShiftwatchShift}

  - name: a shift stays one alert while its pod is replaced, and ends with its policy
    interval: 1m
    input_series:
      - series: shiftwatch_epoch{policy="bot", pod="a"}
        values: 1x4 stale
      - series: shiftwatch_incident_firing{policy="bot", behavior="correct", incident="1", severity="page", pod="a"}
        values: 1x4 stale
      - series: shiftwatch_epoch{policy="bot", pod="b"}
        values: _x12 1x10 stale
      - series: shiftwatch_incident_firing{policy="bot", behavior="correct", incident="1", severity="page", pod="b"}
        values: _x12 1x10 stale
    alert_rule_test:
      - eval_time: 11m
        alertname: ShiftwatchShift
        exp_alerts:
          - exp_labels: {policy: bot, behavior: correct, incident: "1", severity: page}
            exp_annotations:
              summary: "bot: correct has shifted beyond its tolerance."
              description: ""
              incident_url: ""
              dashboard_url: ""
              runbook: docs/runbook.md#shiftwatchshift
      - eval_time: 13m
        alertname: ShiftwatchShift
        exp_alerts:
          - exp_labels: {policy: bot, behavior: correct, incident: "1", severity: page}
            exp_annotations:
              summary: "bot: correct has shifted beyond its tolerance."
              description: ""
              incident_url: ""
              dashboard_url: ""
              runbook: docs/runbook.md#shiftwatchshift
      - {eval_time: 40m, alertname: ShiftwatchShift}

  - name: a restart does not bring back a shift that has just ended
    interval: 1m
    input_series:
      - series: shiftwatch_epoch{policy="bot"}
        values: 1x6 stale
      - series: shiftwatch_incident_firing{policy="bot", behavior="correct", incident="1", severity="page"}
        values: 1x4 stale
    alert_rule_test:
      - eval_time: 4m
        alertname: ShiftwatchShift
        exp_alerts:
          - exp_labels: {policy: bot, behavior: correct, incident: "1", severity: page}
            exp_annotations:
              summary: "bot: correct has shifted beyond its tolerance."
              description: ""
              incident_url: ""
              dashboard_url: ""
              runbook: docs/runbook.md#shiftwatchshift
      - {eval_time: 9m, alertname: ShiftwatchShift}

  - name: no data, without a second alert about drops
    interval: 1m
    input_series:
      - series: shiftwatch_alert_firing{policy="bot", kind="no_data"}
        values: 0x9 1x30 0x10
      - series: shiftwatch_alert_firing{policy="bot", kind="drop_rate"}
        values: 0x9 1x30 0x10
    alert_rule_test:
      - {eval_time: 9m, alertname: ShiftwatchNoData}
      - eval_time: 15m
        alertname: ShiftwatchNoData
        exp_alerts:
          - exp_labels: {policy: bot, severity: ticket}
            exp_annotations:
              summary: "bot: several rounds in a row gave no data."
              runbook: docs/runbook.md#shiftwatchnodata
      - {eval_time: 35m, alertname: ShiftwatchDropRate}
      - {eval_time: 45m, alertname: ShiftwatchNoData}

  - name: drop rate
    interval: 1m
    input_series:
      - series: shiftwatch_alert_firing{policy="bot", kind="no_data"}
        values: 0x40
      - series: shiftwatch_alert_firing{policy="bot", kind="drop_rate"}
        values: 0x9 1x30
    alert_rule_test:
      - {eval_time: 20m, alertname: ShiftwatchDropRate}
      - eval_time: 25m
        alertname: ShiftwatchDropRate
        exp_alerts:
          - exp_labels: {policy: bot, severity: ticket}
            exp_annotations:
              summary: "bot: many pairs lack a reply or a score, which slows detection."
              runbook: docs/runbook.md#shiftwatchdroprate

  - name: baseline
    interval: 1m
    input_series:
      - series: shiftwatch_alert_firing{policy="bot", kind="baseline_low"}
        values: 0x9 1x30
    alert_rule_test:
      - {eval_time: 9m, alertname: ShiftwatchBaselineLow}
      - eval_time: 15m
        alertname: ShiftwatchBaselineLow
        exp_alerts:
          - exp_labels: {policy: bot, severity: ticket}
            exp_annotations:
              summary: "bot: the recorded baseline is running out."
              runbook: docs/runbook.md#shiftwatchbaselinelow

  - name: a spent budget, but not a pause
    interval: 1m
    input_series:
      - series: shiftwatch_idle{policy="bot", reason="budget_spent"}
        values: 0x9 1x40
      - series: shiftwatch_idle{policy="other", reason="paused"}
        values: 1x50
    alert_rule_test:
      - {eval_time: 35m, alertname: ShiftwatchBudgetSpent}
      - eval_time: 40m
        alertname: ShiftwatchBudgetSpent
        exp_alerts:
          - exp_labels: {policy: bot, severity: ticket}
            exp_annotations:
              summary: "bot: the budget is spent, so nothing is watched until midnight UTC."
              runbook: docs/runbook.md#shiftwatchbudgetspent

  - name: another model's name, but no other health alert
    interval: 1m
    input_series:
      - series: shiftwatch_alert_firing{policy="bot", kind="version_change"}
        values: 0x9 1x10
      - series: shiftwatch_alert_firing{policy="other", kind="behind"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 5m, alertname: ShiftwatchVersionChange}
      - eval_time: 12m
        alertname: ShiftwatchVersionChange
        exp_alerts:
          - exp_labels: {policy: bot, severity: ticket}
            exp_annotations:
              summary: "bot: a server reports another model than it did."
              runbook: docs/runbook.md#shiftwatchversionchange

  - name: a message that waits, but not a short outage
    interval: 1m
    input_series:
      - series: shiftwatch_deliveries_pending{policy="bot"}
        values: 1x9 0x9 1x30
    alert_rule_test:
      - {eval_time: 25m, alertname: ShiftwatchDeliveryFailing}
      - eval_time: 40m
        alertname: ShiftwatchDeliveryFailing
        exp_alerts:
          - exp_labels: {policy: bot, severity: ticket}
            exp_annotations:
              summary: "bot: an alert has not reached its receiver."
              runbook: docs/runbook.md#shiftwatchdeliveryfailing

  - name: the first refused message, but not one from before Prometheus began
    interval: 1m
    input_series:
      - series: shiftwatch_epoch{policy="bot"}
        values: 1x90
      - series: shiftwatch_deliveries_total{policy="bot", route="slack", outcome="rejected"}
        values: _x10 1x80
      - series: shiftwatch_epoch{policy="old"}
        values: 1x90
      - series: shiftwatch_deliveries_total{policy="old", route="slack", outcome="rejected"}
        values: 3x90
    alert_rule_test:
      - {eval_time: 25m, alertname: ShiftwatchDeliveryFailing}
      - eval_time: 30m
        alertname: ShiftwatchDeliveryFailing
        exp_alerts:
          - exp_labels: {policy: bot, severity: ticket}
            exp_annotations:
              summary: "bot: an alert has not reached its receiver."
              runbook: docs/runbook.md#shiftwatchdeliveryfailing
      - {eval_time: 80m, alertname: ShiftwatchDeliveryFailing}

  - name: a failed reload, but not a typo that is soon mended
    interval: 1m
    input_series:
      - series: shiftwatch_config_last_reload_successful{instance="a"}
        values: 1x4 0x4 1x4 0x20
    alert_rule_test:
      - {eval_time: 16m, alertname: ShiftwatchReloadFailed}
      - eval_time: 25m
        alertname: ShiftwatchReloadFailed
        exp_alerts:
          - exp_labels: {instance: a, severity: ticket}
            exp_annotations:
              summary: "a: the policies did not load, and the old ones still run."
              runbook: docs/runbook.md#shiftwatchreloadfailed

  - name: store errors, but not a single one
    interval: 1m
    input_series:
      - series: shiftwatch_store_errors_total{instance="a"}
        values: 0x9 1x29 2+1x20
    alert_rule_test:
      - {eval_time: 35m, alertname: ShiftwatchStoreErrors}
      - eval_time: 50m
        alertname: ShiftwatchStoreErrors
        exp_alerts:
          - exp_labels: {instance: a, severity: ticket}
            exp_annotations:
              summary: "a: database transactions keep failing."
              runbook: docs/runbook.md#shiftwatchstoreerrors

  - name: behind, but not for a moment
    interval: 1m
    input_series:
      - series: shiftwatch_behind{instance="a"}
        values: 0x4 1x2 0x4 1x20
    alert_rule_test:
      - {eval_time: 16m, alertname: ShiftwatchBehind}
      - eval_time: 25m
        alertname: ShiftwatchBehind
        exp_alerts:
          - exp_labels: {instance: a, severity: ticket}
            exp_annotations:
              summary: "a: the daemon is behind, and skips rounds."
              runbook: docs/runbook.md#shiftwatchbehind

  - name: a task that fails again and again, but not once
    interval: 1m
    input_series:
      - series: shiftwatch_task_up{instance="a", task="files"}
        values: 1 0 1x17 0 1 1 0 1 1 0 1 1 0 1 1 0
    alert_rule_test:
      - {eval_time: 12m, alertname: ShiftwatchTaskFailing}
      - eval_time: 32m
        alertname: ShiftwatchTaskFailing
        exp_alerts:
          - exp_labels: {instance: a, task: files, severity: ticket}
            exp_annotations:
              summary: "a: the background task files keeps failing."
              runbook: docs/runbook.md#shiftwatchtaskfailing

  - name: traffic that keeps being refused, but not one bad request
    interval: 1m
    input_series:
      - series: shiftwatch_traffic_refused_total{policy="bot", reason="bad_row"}
        values: 0x4 1x40
      - series: shiftwatch_traffic_refused_total{policy="bot", reason="queue_full"}
        values: 0x4 0+3x40
    alert_rule_test:
      - {eval_time: 20m, alertname: ShiftwatchTrafficRefused}
      - eval_time: 30m
        alertname: ShiftwatchTrafficRefused
        exp_alerts:
          - exp_labels: {policy: bot, reason: queue_full, severity: ticket}
            exp_annotations:
              summary: "bot: posted traffic keeps being refused (queue_full)."
              runbook: docs/runbook.md#shiftwatchtrafficrefused

  - name: down or gone, but not a restart
    interval: 1m
    input_series:
      - series: up{job="shiftwatch", instance="a"}
        values: 1x4 0x4 1x4 0x14 stale
    alert_rule_test:
      - {eval_time: 16m, alertname: ShiftwatchDown}
      - eval_time: 25m
        alertname: ShiftwatchDown
        exp_alerts:
          - exp_labels: {instance: a, severity: page}
            exp_annotations:
              summary: "Prometheus cannot scrape shiftwatch, so a shift would go unnoticed."
              runbook: docs/runbook.md#shiftwatchdown
      - eval_time: 45m
        alertname: ShiftwatchDown
        exp_alerts:
          - exp_labels: {job: shiftwatch, severity: page}
            exp_annotations:
              summary: "Prometheus cannot scrape shiftwatch, so a shift would go unnoticed."
              runbook: docs/runbook.md#shiftwatchdown
