# Catches a vendor's model changing under you, by holding it to its own history.
name: vendor-watch

# It grows more sensitive for as long as it runs, and never forgets. For changes of style that no
# behavior here scores, run `vendor-text` beside it.
reference: {api: history}
# For a key, add `api_key_env: NAME_OF_VARIABLE`. Follow-ups need replies with ids, or `cache: none`.
candidate: {api: openai, url: "http://127.0.0.1:8001/v1", model: vendor-model}

# For your own traffic, name a file, relative to this one. Tag its rows as below, or drop the
# behaviors you lack. Rows for `match` and `tool_name` need `expected`.
prompts: builtin:vendor-watch
generation: {max_tokens: 4096}  # room to reason; the vendor's own sampling settings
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
  - {scorer: foreign_script, epsilon: 0.001, direction: up}  # serving bugs can hit under 1%
  - {scorer: length, epsilon: 0.15, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
