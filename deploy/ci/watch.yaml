# Watches a hosted model on a schedule, with no server. Run `shiftwatch watch MODEL --alert
# ALERT_URL --once` on your machine, commit its policy.yaml, and copy this to .github/workflows/. Set
# the repository's variable SHIFTWATCH_SOURCE to a copy that pip can install, like git+https://...
name: shiftwatch watch

on:
  schedule:
    - cron: "17 */2 * * *"  # as often as the policy's `schedule.every` says
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}

jobs:
  watch:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      MODEL: gpt-4.1
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Install
        env:
          SOURCE: ${{ vars.SHIFTWATCH_SOURCE }}
          TORCH_INDEX_URL: ${{ vars.TORCH_INDEX_URL }}
        run: |
          pip install --upgrade pip  # an old pip refuses some wheels on PyTorch's index
          pip install --index-url "${TORCH_INDEX_URL:-https://download.pytorch.org/whl/cpu}" 'torch>=2.11,<3'
          pip install "$SOURCE"

      # The state has what was learned. Without one, `watch` learns the model as it is then.
      - name: Restore the state
        uses: actions/cache/restore@v5
        with:
          path: shiftwatch-state
          key: shiftwatch-${{ env.MODEL }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: shiftwatch-${{ env.MODEL }}-

      # A shift has the status 1, and so fails the job. So does a policy that gets no data.
      - name: Watch
        id: watch
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}  # as the policy's `api_key_env` names it
          ALERT_URL: ${{ secrets.ALERT_URL }}
        run: |
          shiftwatch watch "$MODEL" --once
          shiftwatch status --json | jq -e 'all(.. | objects; .state != "no_data" or .pairs == 0)'

      - name: Save the state
        if: ${{ always() && hashFiles('shiftwatch-state/**') != '' }}
        uses: actions/cache/save@v5
        with:
          path: shiftwatch-state
          key: shiftwatch-${{ env.MODEL }}-${{ github.run_id }}-${{ github.run_attempt }}
