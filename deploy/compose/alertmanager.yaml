route:
  receiver: ticket
  group_by: [alertname, namespace, policy]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 24h
  routes:
    - matchers: ['severity="page"']
      receiver: page
      repeat_interval: 4h

# Until these two are filled in, alerts show only in Alertmanager and Grafana.
receivers:
  - name: page
    # pagerduty_configs:
    #   - routing_key: YOUR_KEY
    #     description: "{{ range .Alerts }}{{ .Annotations.summary }} {{ end }}"
    #     links: [{href: "{{ (index .Alerts 0).Annotations.incident_url }}", text: The incident}]
  - name: ticket
    # slack_configs:
    #   - api_url: https://hooks.slack.com/services/YOUR/HOOK
    #     text: "{{ range .Alerts }}{{ .Annotations.summary }} {{ .Annotations.incident_url }}\n{{ end }}"
    #     send_resolved: true
