# Catches a change in one stream of live traffic since this time last week, with no model calls.
name: last-week

# Your application posts a row for each request to /api/v1/policies/last-week/traffic.
reference: {api: traffic, lag: 7d}
# A change in what users ask can raise these alerts too, so they are tickets. To be paged only for a
# change in the model, make it the candidate. It is then asked a sample of last week's requests:
# candidate: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: traffic}

# `settle` is the longest time from the start of a request until its row and its scores are posted.
traffic: {settle: 2m}
schedule: {every: 5m}

behaviors:
  # Every row needs a `thumbs_down` of 0 or 1 in its `scores`. If your rows have no scores, or the
  # candidate is a model, remove this behavior.
  - {name: thumbs_down, scorer: provided, epsilon: 0.02, direction: up}
  - {scorer: refusal, epsilon: 0.02, direction: up}
  - {scorer: empty, epsilon: 0.01, direction: up}
  - {scorer: length, epsilon: 0.1, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up}

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
