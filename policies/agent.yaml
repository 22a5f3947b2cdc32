# Catches an agent that skips a tool, loops, takes more steps or succeeds less often.
name: agent

# Your application posts each episode to /api/v1/policies/agent/traffic, or sends its traces to
# /api/v1/policies/agent/v1/traces. Each says whether its side is `reference` or `candidate`.
reference: {api: traffic}
candidate: {api: traffic}

# `settle` is the longest time from the start of an episode until it and its scores are posted.
traffic:
  rows: episodes
  pair_by: time
  settle: 10m
  # link: https://langfuse.example.com/trace/{id}
schedule: {every: 5m}

# To gate two functions in agent.py instead, replace `reference`, `candidate` and `traffic` with:
# reference: {api: python, call: "agent:reference", timeout: 10m}
# candidate: {api: python, call: "agent:candidate", timeout: 10m}
# prompts: tasks.jsonl

behaviors:
  # Every episode needs a `success` of 0 or 1 in its `scores`. If yours have no scores, remove this
  # behavior.
  - {name: success, scorer: provided, epsilon: 0.05, direction: down}
  - {scorer: tool_mix, epsilon: 0.1}
  # The mean may rise by one step. Episodes with over 50 steps are counted separately.
  - {scorer: steps, of: mean, range: [0, 50], epsilon: 1, direction: up}
  - {scorer: looped, epsilon: 0.02, direction: up}
  - {scorer: tool_errors, epsilon: 0.05, direction: up}
  - {scorer: failed, epsilon: 0.02, direction: up}
  # - {name: verifies_first, scorer: used_tool, tool: verify_identity, before: refund, direction: down}

# To be alerted, replace the next line with the ones below it.
alerts: []
# alerts:
#   - {type: webhook, url: "http://127.0.0.1:9000/hook"}
