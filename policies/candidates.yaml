# Catches the hosts of a model that break its JSON or tool calls, and ranks the rest by price.
name: candidates

# The reference is the host that you trust. For an API key, add `api_key_env: NAME_OF_VARIABLE`, and
# for a price that is not known, add `price: {input: 1, output: 4}`, in dollars per million tokens.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidates:
  host-a: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}
  host-b: {api: openai, url: "http://127.0.0.1:8003/v1", model: canary}

# To use your own prompts, give a file's path, relative to this policy. Give the tag `json` to rows
# that ask for JSON. Give the other rows the tag `tools`, a list of `tools`, and the right tool's
# name as `expected`.
prompts: builtin:structured
generation: {max_tokens: 512, temperature: 0.7}
schedule: {every: 15m, pairs: 32}

behaviors:
  - {scorer: json, tags: [json], epsilon: 0.05, direction: down}
  - {scorer: tool_name, tags: [tools], epsilon: 0.05, direction: down}
  - {scorer: tool_arguments, tags: [tools], epsilon: 0.05, direction: down}
  - {scorer: template_leak, epsilon: 0.02, direction: up}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
