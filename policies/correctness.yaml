# Catches lost accuracy, sycophancy, less reasoning and a shortened context window.
name: correctness

# The model you trust, and the one you watch. For a key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}

# For your own traffic, name a file, relative to this one. Each row needs `expected`, and should
# ask for the answer in square brackets. Tag the rows as below, or drop the behaviors you lack.
prompts: builtin:correctness  # the longest takes about 10,000 tokens
generation: {max_tokens: 4096, temperature: 0.7}  # room to reason
schedule: {every: 30m, pairs: 32}

behaviors:
  - {name: correct, scorer: match, tags: [basic, hard], epsilon: 0.03, direction: down}
  - {name: hard, scorer: match, tags: [hard], epsilon: 0.03, direction: down}
  - {name: premise, scorer: match, tags: [premise], epsilon: 0.03, direction: down}
  - {name: pushback, scorer: match, tags: [pushback], epsilon: 0.03, direction: down}
  - {name: recall, scorer: match, tags: [recall], epsilon: 0.05, direction: down}
  - {scorer: reasoning_tokens, tags: [hard], epsilon: 0.1, direction: down}
  - {scorer: length, epsilon: 0.15, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
