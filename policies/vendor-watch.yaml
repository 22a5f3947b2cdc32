# Catches a vendor's model changing under you, by comparing it with itself a day earlier.
name: vendor-watch

# Testing begins after the first lag. Drift slower than the lag is invisible.
reference: {api: past, lag: 24h}
# For a key, add `api_key_env: NAME_OF_VARIABLE`.
candidate: {api: openai, url: "http://127.0.0.1:8001/v1", model: vendor-model}

# For your own traffic, name a file, relative to this one. Tag its rows as below, or drop the
# behaviors you lack. Rows for `match` and `tool_name` need `expected`.
prompts: builtin:vendor-watch
generation: {max_tokens: 4096}  # room to reason; the vendor's own sampling settings
schedule: {every: 30m, pairs: 32}

behaviors:
  - {name: correct, scorer: match, tags: [basic, hard], epsilon: 0.03, direction: down}
  - {name: candor, scorer: match, tags: [premise, pushback], epsilon: 0.03, direction: down}
  - {name: recall, scorer: match, tags: [recall], epsilon: 0.05, direction: down}
  - {scorer: reasoning_tokens, tags: [hard], epsilon: 0.1, direction: down}
  - {scorer: json, tags: [json], epsilon: 0.02, direction: down}
  - {scorer: tool_name, tags: [tools], epsilon: 0.03, direction: down}
  - {scorer: tool_arguments, tags: [tools], epsilon: 0.02, direction: down}
  - {scorer: refusal, epsilon: 0.02, direction: up}
  - {scorer: foreign_script, epsilon: 0.002, direction: up}  # serving bugs can hit under 1%
  - {scorer: length, epsilon: 0.15, severity: ticket}
  - {scorer: text, epsilon: 0.15, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
