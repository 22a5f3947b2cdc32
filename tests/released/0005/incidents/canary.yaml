name: canary
reference: &id001
  api: traffic
candidate: *id001
schedule:
  every: 1m
seed: 0
behaviors:
- name: thumbs
  scorer: provided
  epsilon: 0.02
  direction: down
traffic:
  settle: 1m
  pair_by: time
