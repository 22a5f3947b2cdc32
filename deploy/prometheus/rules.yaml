# Each alert has an entry in docs/runbook.md.
#
# The rules leave out `instance` and `pod`, and hold for 15 minutes without a sample, so that a restart
# of the daemon does not resolve an alert and then raise it again.
groups:
  - name: shiftwatch
    rules:
      # This needs no `for`: the test has already bounded false alarms. Each incident is an alert, with its
      # behavior's severity. One that is firing goes on while its policy cannot be scraped.
      - alert: ShiftwatchShift
        expr: |
          max by (namespace, policy, behavior, incident, group, severity) (shiftwatch_incident_firing) == 1
          or (
            max by (namespace, policy, behavior, incident, group, severity) (ALERTS{alertname="ShiftwatchShift"})
            and on (namespace, policy) last_over_time(shiftwatch_epoch[15m])
            unless on (namespace, policy) shiftwatch_epoch
          )
        annotations:
          # The figures are refined as pairs come in. In labels, that would fire the alert anew.
          summary: >-
            {{ $labels.policy }}:
            {{- $where := and $labels.group (reReplaceAll "[<>]" "_" $labels.group | printf " in the group %s") }}
            {{- $series := printf "{namespace=%q, policy=%q, behavior=%q" $labels.namespace $labels.policy $labels.behavior }}
            {{- with printf "shiftwatch_incident_info%s, incident=%q}" $series $labels.incident | query }}{{ $about := (first .).Labels }}
            {{- $means := printf "shiftwatch_incident_mean%s}" $series | query | sortByLabel "side" }}
            {{- if or (eq $about.moved "changed") (ne (len $means) 2) }} {{ $labels.behavior }} changed{{ $where }}
            {{- else }}{{ $new := index $means 0 | value }}{{ $old := index $means 1 | value }}
            {{- $share := eq $about.unit "share" }}
            {{- $from := or (and $share (humanizePercentage $old)) (printf "%.10g" $old) }}
            {{- $to := or (and $share (humanizePercentage $new)) (printf "%.10g %s" $new $about.unit | reReplaceAll " $" "") }}
            {{- if eq $about.side "reference" }} The reference's {{ $labels.behavior }} {{ if eq $about.moved "up" }}fell{{ else }}rose{{ end }} to {{ $from }}{{ $where }}, and the candidate's stays at {{ $to }}
            {{- else }} {{ $labels.behavior }} went {{ $about.moved }} from {{ $from }} to {{ $to }}{{ $where }}{{ end }}
            {{- end }}
            {{- else }} {{ $labels.behavior }} has shifted beyond its tolerance{{ $where }}{{ end }}.
          description: >-
            {{- $series := printf "{namespace=%q, policy=%q, behavior=%q" $labels.namespace $labels.policy $labels.behavior }}
            {{- with printf "shiftwatch_incident_info%s, incident=%q}" $series $labels.incident | query }}{{ $about := (first .).Labels }}
            {{- $share := eq $about.unit "share" }}
            {{- $sizes := printf "%d * shiftwatch_incident_change%s}" (or (and $share 100) 1) $series | query | sortByLabel "bound" }}
            {{- if and (ne $about.moved "changed") (eq (len $sizes) 3) -}}
            The change is {{ index $sizes 0 | value | printf "%+.10g" }}{{ with or (and $share "points") $about.unit }} {{ . }}{{ end }}
            (95% interval {{ index $sizes 2 | value | printf "%+.10g" }} to {{ index $sizes 1 | value | printf "%+.10g" }}). {{ else }}
            {{- with printf "shiftwatch_distance_lower%s} > 0" $series | query -}}
            At least {{ first . | value | humanizePercentage }} of replies differ. {{ end }}{{ end }}
            {{- with printf "shiftwatch_incident_onset_timestamp_seconds%s}" $series | query }}
            {{- if eq $about.since "start" }}It was there when testing began, at{{ else }}It began about{{ end }}
            {{ first . | value | humanizeTimestamp | printf "%.16s" }} UTC.{{ end }}{{ end }}
          incident_url: >-
            {{ with printf "shiftwatch_incident_firing{namespace=%q, policy=%q, incident=%q}" $labels.namespace $labels.policy $labels.incident | query }}
            {{- first . | label "url" }}{{ end }}
          dashboard_url: >-
            {{ with printf "shiftwatch_policy_info{namespace=%q, policy=%q}" $labels.namespace $labels.policy | query }}
            {{- first . | label "dashboard" }}{{ end }}
          runbook: docs/runbook.md#shiftwatchshift

      # The daemon decides the next three alerts, by the policy's settings.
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

      - alert: ShiftwatchVersionChange
        expr: max by (namespace, policy) (last_over_time(shiftwatch_alert_firing{kind="version_change"}[15m])) == 1
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.policy }}: a server reports another model than it did."
          runbook: docs/runbook.md#shiftwatchversionchange

      # Rows that are refused for what they hold are missing from the test, and can tilt it.
      - alert: ShiftwatchTrafficRefused
        expr: sum by (namespace, policy, reason) (increase(shiftwatch_traffic_refused_total[15m])) > 0
        for: 20m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.policy }}: posted traffic keeps being refused ({{ $labels.reason }})."
          runbook: docs/runbook.md#shiftwatchtrafficrefused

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

      # A restart ends the next four problems, so their rules do not hold without a sample.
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
