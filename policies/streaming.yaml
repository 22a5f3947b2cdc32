# Catches a server whose replies or tool calls break only when it streams.
name: streaming

# Both sides are the same endpoint, but only the candidate streams.
# For an API key, add `api_key_env: NAME_OF_VARIABLE` to each side.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod, stream: true}

# To use your own prompts, give a file's path, relative to this policy. Give the tag `json` to rows
# that ask for JSON. Give the other rows the tag `tools`, a list of `tools`, and the right tool's
# name as `expected`.
prompts: builtin:structured
generation: {max_tokens: 512, temperature: 0.7}
schedule: {every: 15m, pairs: 32}

behaviors:
  - {scorer: json, tags: [json], epsilon: 0.02, direction: down}
  - {scorer: tool_called, tags: [tools], epsilon: 0.02, direction: down}
  - {scorer: tool_name, tags: [tools], epsilon: 0.03, direction: down}
  - {scorer: tool_arguments, tags: [tools], epsilon: 0.02, direction: down}
  - {scorer: template_leak, epsilon: 0.005, direction: up}
  # The length reveals text that goes missing, or reasoning that ends up in the answer.
  - {scorer: length, epsilon: 0.1, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # streams that break off

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
