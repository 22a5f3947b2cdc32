# Catches a candidate that answers a sample of your live requests worse, by a judge's verdict.
name: shadow

# Your application posts each request's row to /api/v1/policies/shadow/traffic.
reference: {api: traffic}
# Your users' text is sent here, and to the judge. For a key, add `api_key_env: NAME_OF_VARIABLE`.
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: next}

# `settle` is the longest that a row takes to be posted, from when its request began. The first
# rows wait ten times as long.
traffic: {settle: 2m}
schedule: {every: 5m, pairs: 32}
budget: {calls: 10000}

behaviors:
  - scorer: preference
    endpoint: {api: openai, url: "http://127.0.0.1:8003/v1", model: judge}
    epsilon: 0.05
    direction: down
  - {scorer: refusal, epsilon: 0.02, direction: up}
  - {scorer: length, epsilon: 0.1, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up}

alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
