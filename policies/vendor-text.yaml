# Catches any change in a vendor's wording, by comparing short replies with week-old ones.
name: vendor-text

# Each reply is compared with one that is `lag` old. So testing begins after a week, and a change
# stays visible for a week.
reference: {api: past, lag: 7d}
# For an API key, add `api_key_env: NAME_OF_VARIABLE`.
candidate: {api: openai, url: "http://127.0.0.1:8001/v1", model: vendor-model}

prompts: builtin:model-swap
generation: {max_tokens: 3, temperature: 1}  # a model that reasons first needs more
schedule: {every: 30m, pairs: 8}

behaviors:
  - {scorer: text, epsilon: 0.15, severity: ticket}
  - {scorer: failed, epsilon: 0.1, direction: up, severity: ticket}  # requests that fail

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
