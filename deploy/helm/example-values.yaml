image:
  repository: registry.example.com/shiftwatch

policies:
  my-model.yaml: |
    name: my-model
    reference: {api: openai, url: "http://my-model-stable:8000/v1", model: my-model}
    candidate: {api: openai, url: "http://my-model-canary:8000/v1", model: my-model}
    prompts: builtin:starter
    generation: {max_tokens: 128, temperature: 0.7}
    schedule: {every: 5m, pairs: 32}
    behaviors:
      - {name: correct, scorer: match, epsilon: 0.03, direction: down}
      - {scorer: length, epsilon: 0.1, severity: ticket}
      - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}

# For kube-prometheus-stack, installed as a release of that name.
serviceMonitor:
  enabled: true
  labels: {release: kube-prometheus-stack}
prometheusRule:
  enabled: true
  labels: {release: kube-prometheus-stack}
dashboards:
  enabled: true
