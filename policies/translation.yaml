# Catches translations that get worse, come in the wrong script, loop or stop short.
name: translation

# The reference is the model that you trust, and the candidate is the model under test.
# For an API key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}

# To use your own prompts, give a file's path, relative to this policy. Each row needs a `prompt`
# that asks for the translation alone, and `expected`: one good translation, or a list of them.
prompts: builtin:translation
generation: {max_tokens: 256, temperature: 0.3}
schedule: {every: 15m, pairs: 32}

behaviors:
  - {scorer: chrf, epsilon: 0.05, direction: down}  # compares characters, so it suits any script
  - {scorer: bleu, epsilon: 0.1, direction: down, severity: ticket}
  - {scorer: foreign_script, epsilon: 0.005, direction: up}
  - {scorer: repetition, epsilon: 0.02, direction: up, bins: [0.3]}
  - {scorer: truncated, epsilon: 0.02, direction: up}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
