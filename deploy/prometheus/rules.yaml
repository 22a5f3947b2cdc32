# Each alert has an entry in docs/runbook.md.
#
# The rules drop `instance` and `pod`, and use the last sample of 15 minutes, so that a restart of
# the daemon does not resolve an alert and then raise it again.
groups:
  - name: shiftwatch
    rules:
      # No `for`: the test has already bounded false alarms. The severity is the behavior's own.
      - alert: ShiftwatchShift
        expr: |
          max by (namespace, policy, behavior, severity) (last_over_time(shiftwatch_behavior_info[15m]))
          and on (namespace, policy, behavior)
          (last_over_time(shiftwatch_shift_detected[15m]) > last_over_time(shiftwatch_shift_acknowledged[15m]))
        annotations:
          # The figures are refined as pairs come in. In labels, that would fire the alert anew.
          summary: >-
            {{ $labels.policy }}: {{ $labels.behavior }}
            {{- $own := printf "{namespace=%q, policy=%q, behavior=%q" $labels.namespace $labels.policy $labels.behavior }}
            {{- with printf "shiftwatch_incident_info%s}" $own | query }}{{ $about := (first .).Labels }}
            {{- if eq $about.moved "changed" }} changed{{ else }} went {{ $about.moved }}
            {{- range $side := args "reference" "candidate" }}
            {{- with printf "shiftwatch_incident_mean%s, side=%q}" $own $side | query }}
            {{- if eq $side "reference" }} from {{ else }} to {{ end }}{{ $mean := first . | value }}
            {{- if eq $about.unit "share" }}{{ humanizePercentage $mean }}{{ else }}{{ printf "%.10g" $mean }}{{ end }}
            {{- end }}{{ end }}{{ end }}
            {{- with $about.group }} in the group {{ reReplaceAll "[<>]" "_" . }}{{ end }}
            {{- else }} has shifted beyond its tolerance{{ end }}.
          description: >-
            {{- $own := printf "{namespace=%q, policy=%q, behavior=%q" $labels.namespace $labels.policy $labels.behavior }}
            {{- $share := printf "shiftwatch_incident_info%s, unit='share'}" $own | query }}
            {{- range $bound := args "estimate" "low" "high" }}
            {{- with printf "%d * shiftwatch_incident_change%s, bound=%q}" (or (and $share 100) 1) $own $bound | query }}
            {{- $value := first . | value | printf "%+.10g" }}
            {{- if eq $bound "estimate" }}The change is {{ $value }}{{ if $share }} points{{ end }}
            {{- else if eq $bound "low" }} (95% interval {{ $value }}{{ else }} to {{ $value }}). {{ end }}
            {{- end }}{{ end }}
            {{- with printf "shiftwatch_incident_onset_timestamp_seconds%s}" $own | query -}}
            It began about {{ first . | value | humanizeTimestamp | printf "%.16s" }} UTC.{{ end }}
          incident_url: >-
            {{ with printf "shiftwatch_incident_info{namespace=%q, policy=%q, behavior=%q}" $labels.namespace $labels.policy $labels.behavior | query }}
            {{- first . | label "url" }}{{ end }}
          dashboard_url: >-
            {{ with printf "shiftwatch_policy_info{namespace=%q, policy=%q}" $labels.namespace $labels.policy | query }}
            {{- first . | label "dashboard" }}{{ end }}
          runbook: docs/runbook.md#shiftwatchshift

      # The daemon judges the next three, by the policy's own settings.
      - alert: ShiftwatchNoData
        expr: max by (namespace, policy) (last_over_time(shiftwatch_alert_firing{kind="no_data"}[15m])) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.policy }}: several rounds in a row gave no data."
          runbook: docs/runbook.md#shiftwatchnodata

      - alert: ShiftwatchDropRate
        expr: |
          max by (namespace, policy) (last_over_time(shiftwatch_alert_firing{kind="drop_rate"}[15m])) == 1
          unless
          max by (namespace, policy) (last_over_time(shiftwatch_alert_firing{kind="no_data"}[15m])) == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.policy }}: many pairs lack a reply or a score, which slows detection."
          runbook: docs/runbook.md#shiftwatchdroprate

      - alert: ShiftwatchBaselineLow
        expr: max by (namespace, policy) (last_over_time(shiftwatch_alert_firing{kind="baseline_low"}[15m])) == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.policy }}: the recorded baseline is running out."
          runbook: docs/runbook.md#shiftwatchbaselinelow

      - alert: ShiftwatchBudgetSpent
        expr: max by (namespace, policy) (last_over_time(shiftwatch_idle{reason="budget_spent"}[15m])) == 1
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.policy }}: the budget is spent, so nothing is watched until midnight UTC."
          runbook: docs/runbook.md#shiftwatchbudgetspent

      # A message waits, or one was refused for good in the last hour. The counter of refusals
      # has no series before the first, so the epoch's series stands in as its zero.
      - alert: ShiftwatchDeliveryFailing
        expr: |
          max by (namespace, policy) (last_over_time(shiftwatch_deliveries_pending[15m])) > 0
          or
          sum by (namespace, policy) (shiftwatch_deliveries_total{outcome="rejected"})
          > min_over_time((
              sum by (namespace, policy) (shiftwatch_deliveries_total{outcome="rejected"})
              or 0 * max by (namespace, policy) (shiftwatch_epoch)
          )[1h:1m])
        for: 20m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.policy }}: an alert has not reached its receiver."
          runbook: docs/runbook.md#shiftwatchdeliveryfailing

      # A restart ends the next four, so they do not look back.
      - alert: ShiftwatchReloadFailed
        expr: min by (namespace, instance) (shiftwatch_config_last_reload_successful) == 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }}: the policies did not load, and the old ones still run."
          runbook: docs/runbook.md#shiftwatchreloadfailed

      - alert: ShiftwatchStoreErrors
        expr: sum by (namespace, instance) (increase(shiftwatch_store_errors_total[30m])) > 2.5
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }}: database transactions keep failing."
          runbook: docs/runbook.md#shiftwatchstoreerrors

      - alert: ShiftwatchBehind
        expr: max by (namespace, instance) (shiftwatch_behind) == 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }}: the daemon is behind, and skips rounds."
          runbook: docs/runbook.md#shiftwatchbehind

      - alert: ShiftwatchTaskFailing
        expr: min by (namespace, instance, task) (min_over_time(shiftwatch_task_up[5m])) == 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }}: the background task {{ $labels.task }} keeps failing."
          runbook: docs/runbook.md#shiftwatchtaskfailing

      # This pages, because every other rule is blind without the daemon.
      - alert: ShiftwatchDown
        expr: max by (namespace, instance) (up{job="shiftwatch"}) == 0 or absent(up{job="shiftwatch"})
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Prometheus cannot scrape shiftwatch, so a shift would go unnoticed.
          runbook: docs/runbook.md#shiftwatchdown
