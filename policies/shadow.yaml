# Catches a candidate whose answers to your live requests are worse, according to a judge.
name: shadow

# Your application posts a row for each request to /api/v1/policies/shadow/traffic.
reference: {api: traffic}
# Your users' text is sent to this candidate, and to the judge below.
# For an API key, add `api_key_env: NAME_OF_VARIABLE`.
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: next}

# `settle` is the longest time from the start of a request until its row is posted. A new stream
# waits ten times as long before its first test.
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

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
