name: acknowledged
reference: &id001
  api: openai
  url: http://127.0.0.1:1
  model: m
candidate: *id001
prompts: prompts.jsonl
schedule:
  every: 1800
  pairs: 32
  follow_up: 256
seed: 0
behaviors:
- name: correct
  scorer: match
  epsilon: 0.3
  direction: down
  by: tag
  group_epsilon: 0.15
