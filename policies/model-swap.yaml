# Catches another model, or a quantized copy, behind the same name.
name: model-swap

# The model you trust, and the one you watch. For a key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}

# For your own traffic, name a file, relative to this one. Short prompts with many good answers
# work best, and they need no `expected`.
prompts: builtin:model-swap
# A few tokens are enough. Turn a model's reasoning off, or it will use them all.
generation: {max_tokens: 3, temperature: 1}
schedule: {every: 5m, pairs: 32}

behaviors:
  - {scorer: text, epsilon: 0.05, severity: ticket}
  # Remove this if a server gives no log-probabilities. `shiftwatch calibrate` on two copies of
  # your server measures its jitter; a smaller one finds finer changes.
  - {scorer: logprobs, epsilon: 0.15, jitter: 0.15, severity: ticket}
  - {scorer: prompt_tokens, epsilon: 0.05, severity: ticket}  # another tokenizer, template or hidden prompt
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
