# Catches a server whose replies or tool calls break only when it streams.
name: streaming

# One endpoint, asked in both ways. For a key, add `api_key_env: NAME_OF_VARIABLE` to each.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod, stream: true}

# For your own traffic, name a file, relative to this one. Tag the rows that ask for JSON `json`.
# Tag the others `tools`, and give them `tools` and the right tool's name as `expected`.
prompts: builtin:structured
generation: {max_tokens: 512, temperature: 0.7}
schedule: {every: 15m, pairs: 32}

behaviors:
  - {scorer: json, tags: [json], epsilon: 0.02, direction: down}
  - {scorer: tool_called, tags: [tools], epsilon: 0.02, direction: down}
  - {scorer: tool_name, tags: [tools], epsilon: 0.03, direction: down}
  - {scorer: tool_arguments, tags: [tools], epsilon: 0.02, direction: down}
  - {scorer: template_leak, epsilon: 0.005, direction: up}
  # Text that goes missing, or reasoning that ends up in the answer.
  - {scorer: length, epsilon: 0.1, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # streams that break off

alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
