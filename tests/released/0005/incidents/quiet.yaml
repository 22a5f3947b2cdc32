name: quiet
reference:
  api: history
candidate:
  api: openai
  url: http://127.0.0.1:1
  model: m
prompts: prompts.jsonl
schedule:
  every: 1800
  pairs: 32
  follow_up: 256
seed: 0
behaviors:
- name: correct
  scorer: match
  epsilon: 0.03
  direction: down
  by: tag
  group_epsilon: 0.15
