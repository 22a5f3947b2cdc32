# Catches a canary that your users like less, or whose replies break, on live traffic.
name: canary

# Your application posts a row for each request to /api/v1/policies/canary/traffic.
reference: {api: traffic}
candidate: {api: traffic}

# `pair_by: time` is for a router that splits requests at random. If both sides get every request,
# use `pair_by: id`.
# `settle` is the longest time from the start of a request until its row is posted. A new stream
# waits ten times as long before its first test.
traffic: {pair_by: time, settle: 2m}
schedule: {every: 1m}

behaviors:
  # Every row needs a `thumbs_down` of 0 or 1 in its `scores`. If your rows have no scores, remove
  # this behavior.
  - {name: thumbs_down, scorer: provided, epsilon: 0.02, direction: up}
  - {scorer: refusal, epsilon: 0.02, direction: up}
  - {scorer: empty, epsilon: 0.01, direction: up}
  - {scorer: length, epsilon: 0.1, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up}

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
