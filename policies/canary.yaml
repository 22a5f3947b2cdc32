# Catches a canary that your users like less, or whose replies break, on live traffic.
name: canary

# Your application posts each request's row to /api/v1/policies/canary/traffic.
reference: {api: traffic}
candidate: {api: traffic}

# `time` is for a router that splits requests at random. If both sides get each request, use `id`.
# `settle` is the longest that a row takes to be posted, from when its request began. The first
# rows wait ten times as long.
traffic: {pair_by: time, settle: 2m}
schedule: {every: 1m}

behaviors:
  # Every row needs `scores: {thumbs_down: 0}`, or 1. Remove this if your rows have no scores.
  - {name: thumbs_down, scorer: provided, epsilon: 0.02, direction: up}
  - {scorer: refusal, epsilon: 0.02, direction: up}
  - {scorer: empty, epsilon: 0.01, direction: up}
  - {scorer: length, epsilon: 0.1, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up}

alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
