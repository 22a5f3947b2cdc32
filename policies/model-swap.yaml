# Catches another model, or a quantized copy, behind the same name, beside a copy that you trust.
# If you have no such copy, use `shiftwatch watch MODEL`.
name: model-swap

# The reference is the model that you trust, and the candidate is the model under test.
# For an API key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}

# To use your own prompts, give a file's path, relative to this policy. Short prompts with many good
# answers work best, and they need no `expected`.
prompts: builtin:model-swap
# A few tokens are enough. Turn a model's reasoning off, or it will use them all.
generation: {max_tokens: 3, temperature: 1}
schedule: {every: 5m, pairs: 32}

behaviors:
  - {scorer: text, epsilon: 0.05, severity: ticket}
  # Remove `logprobs` if a server gives no log-probabilities. `jitter` is the noise to ignore, and
  # `shiftwatch calibrate` on two copies of your server measures it.
  - {scorer: logprobs, epsilon: 0.15, jitter: 0.15, severity: ticket}
  # The count of prompt tokens reveals another tokenizer, chat template or hidden prompt.
  - {scorer: prompt_tokens, epsilon: 0.05, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
