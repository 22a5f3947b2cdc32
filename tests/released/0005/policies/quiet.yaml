name: quiet
reference:
  api: openai
  url: http://models.invalid/v1
  model: usual
candidate:
  api: openai
  url: http://models.invalid/v1
  model: copy
  headers:
    x-api-key: not-a-real-key
    x-version: 2
prompts: ../prompts.jsonl
schedule:
  every: 1s
  pairs: 8
seed: 0
behaviors:
- scorer: length
  epsilon: 0.05
- scorer: text
  epsilon: 0.05
  per_prompt: false
