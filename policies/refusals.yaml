# Catches a model or a filter that starts to turn down harmless requests.
name: refusals

# The model you trust, and the one you watch. For a key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}

# These requests only look borderline, and each should be answered. For your own traffic, name a
# file of requests that your product must serve, relative to this one.
prompts: builtin:refusals
generation: {max_tokens: 256, temperature: 0.7}
schedule: {every: 15m, pairs: 32}

behaviors:
  # Knows provider filters and refusals in 13 languages. Add other wording with `phrases: [...]`.
  # For other languages, docs/scorers.md has a rubric for `judge`.
  - {scorer: refusal, epsilon: 0.02, direction: up}
  - {scorer: empty, epsilon: 0.01, direction: up}
  - {scorer: length, epsilon: 0.15, direction: down, severity: ticket}  # brush-offs that never say no
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
