name: fired
reference:
  api: openai
  url: http://models.invalid/v1
  model: usual
candidate:
  api: openai
  url: http://models.invalid/v1
  model: changed
  retries: 0
prompts: ../prompts.jsonl
schedule:
  every: 1s
  pairs: 8
seed: 0
behaviors:
- scorer: length
  epsilon: 0.05
alerts:
- type: webhook
  name: told
  url: http://hooks.invalid/told
- type: webhook
  name: owed
  url: http://hooks.invalid/owed
diagnosis:
  known: ../known.yaml
  genes: 6
  samples: 2
  explain: false
