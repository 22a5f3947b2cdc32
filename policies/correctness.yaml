# Catches lost accuracy, sycophancy, less reasoning and a shortened context window.
name: correctness

# The reference is the model that you trust, and the candidate is the model under test.
# For an API key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}

# To use your own prompts, give a file's path, relative to this policy. Each row needs `expected`,
# and should ask for the answer in square brackets. Use the tags below, and remove any behavior
# for which you have no prompts.
prompts: builtin:correctness  # the longest prompt has about 10,000 tokens
generation: {max_tokens: 4096, temperature: 0.7}  # leaves the model room to reason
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

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
