# Catches JSON that stops parsing, and tool calls that go missing or wrong.
name: structured

# The reference is the model that you trust, and the candidate is the model under test.
# For an API key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}

# To use your own prompts, give a file's path, relative to this policy. Give the tag `json` to rows
# that ask for JSON. Give the other rows the tag `tools`, a list of `tools`, and the right tool's
# name as `expected`.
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
  # This count changes with the chat template. Remove it if the sides have different tokenizers.
  - {scorer: prompt_tokens, epsilon: 0.05, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
