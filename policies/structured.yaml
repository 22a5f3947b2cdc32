# Catches JSON that stops parsing, and tool calls that go missing or wrong.
name: structured

# The model you trust, and the one you watch. For a key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}

# For your own traffic, name a file, relative to this one. Tag the rows that ask for JSON `json`.
# Tag the others `tools`, and give them `tools` and the right tool's name as `expected`.
prompts: builtin:structured
generation: {max_tokens: 512, temperature: 0.7}
schedule: {every: 15m, pairs: 32}

behaviors:
  # Add `schema: {...}` to check the shape, or `fenced: true` if your parser takes a code fence.
  - {scorer: json, tags: [json], epsilon: 0.02, direction: down}
  - {scorer: tool_called, tags: [tools], epsilon: 0.02, direction: down}
  - {scorer: tool_name, tags: [tools], epsilon: 0.03, direction: down}
  - {scorer: tool_arguments, tags: [tools], epsilon: 0.02, direction: down}
  - {scorer: template_leak, epsilon: 0.005, direction: up}
  # Moves when the chat template does. Remove it if the two sides have different tokenizers.
  - {scorer: prompt_tokens, epsilon: 0.05, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
