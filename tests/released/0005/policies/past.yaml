name: past
reference:
  api: past
  lag: 24h
candidate:
  api: openai
  url: http://models.invalid/v1
  model: usual
prompts: ../prompts.jsonl
schedule:
  every: 1s
  pairs: 8
seed: null
behaviors:
- scorer: length
  epsilon: 0.05
