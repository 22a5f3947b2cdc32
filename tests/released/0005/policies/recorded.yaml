name: recorded
reference:
  api: recorded
candidate:
  api: openai
  url: http://models.invalid/v1
  model: usual
prompts: ../prompts.jsonl
schedule:
  every: 1s
  pairs: 8
seed: 0
behaviors:
- scorer: length
  epsilon: 0.05
budget:
  calls: 1000
