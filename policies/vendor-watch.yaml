# Catches a vendor's model that gets worse than it has been before.
name: vendor-watch

# `history` compares the model with its own best rates so far, and grows more sensitive as it runs.
# To catch any other model, even one that is just as good, also run `shiftwatch watch MODEL`.
reference: {api: history}
# For an API key, add `api_key_env: NAME_OF_VARIABLE`. If the server gives its replies no ids,
# follow-ups stay off until you add `cache: none`.
candidate: {api: openai, url: "http://127.0.0.1:8001/v1", model: vendor-model}

# To use your own prompts, give a file's path, relative to this policy. Use the tags below, and
# remove any behavior for which you have no prompts. `match` and `tool_name` need `expected`.
prompts: builtin:vendor-watch
generation: {max_tokens: 4096}  # leaves room to reason, and keeps the vendor's sampling settings
# Against `history`, `pairs` counts single replies. `follow_up` allows that many extra ones between
# two rounds when recent replies look worse than usual.
schedule: {every: 30m, pairs: 16, follow_up: 256}
budget: {calls: 1000}  # 768 for the schedule, and the rest for follow-ups

behaviors:
  - name: correct
    scorer: match
    tags: [basic, hard, premise, pushback, recall]
    epsilon: 0.03
    direction: down
    by: tag
    group_epsilon: 0.1
  - {name: hard, scorer: match, tags: [hard], epsilon: 0.02, direction: down}
  - {scorer: reasoning_tokens, tags: [hard], epsilon: 0.1, direction: down}
  - {scorer: json, tags: [json], epsilon: 0.02, direction: down}
  - {scorer: tool_name, tags: [tools], epsilon: 0.02, direction: down}
  - {scorer: tool_arguments, tags: [tools], epsilon: 0.02, direction: down}
  - {scorer: refusal, epsilon: 0.02, direction: up, by: tag, group_epsilon: 0.15}
  - {scorer: foreign_script, epsilon: 0.001, direction: up}  # a bug may hit under 1% of replies
  - {scorer: length, epsilon: 0.15, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
