# A small local model against itself, so that the stack has data without a key or a server.
# Put your own endpoints here; the daemon reloads when you save.
name: example

reference: {api: transformers, model: HuggingFaceTB/SmolLM2-135M-Instruct}
candidate: {api: transformers, model: HuggingFaceTB/SmolLM2-135M-Instruct}
# candidate: {api: openai, url: "http://host.docker.internal:8002/v1", model: canary}

prompts: builtin:starter
generation: {max_tokens: 32, temperature: 0.7}
schedule: {every: 2m, pairs: 16}

behaviors:
  - {name: correct, scorer: match, epsilon: 0.03, direction: down}
  - {scorer: length, epsilon: 0.1, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}

# No `alerts`: Prometheus's rules raise them here, and a route would send each a second time.
