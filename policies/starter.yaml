# A first policy: correct answers, refusals and length, on short factual questions.
name: my-model

# The reference is the model that you trust, and the candidate is the model under test.
# Any OpenAI-compatible server works. For an API key, add `api_key_env: NAME_OF_VARIABLE`.
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}

prompts: builtin:starter          # or the path of your own file, relative to this policy
generation: {max_tokens: 128, temperature: 0.7}
schedule: {every: 5m, pairs: 32}  # a pair is one reply from each side
alpha: 0.01                       # the highest chance of a false alert, however long it runs

behaviors:                        # epsilon 0.03 tolerates a change in 3% of replies
  - {name: correct, scorer: match, epsilon: 0.03, direction: down}
  - {scorer: refusal, epsilon: 0.03, direction: up}
  - {scorer: length, epsilon: 0.1, severity: ticket}
  - {scorer: failed, epsilon: 0.02, direction: up, severity: ticket}  # requests that fail

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
#   - {type: alertmanager, url: "http://127.0.0.1:9093"}
