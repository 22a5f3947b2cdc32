# Gates a pull request, and comments with the verdict. Copy it to .github/workflows/, and set the
# repository's variable SHIFTWATCH_SOURCE to a copy that pip can install, like git+https://...@COMMIT.
name: shiftwatch gate

on:
  pull_request:
    paths: [policy.yaml, prompts/**]  # whatever changes the model, so that other changes cost nothing

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: gate-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        env:
          SOURCE: ${{ vars.SHIFTWATCH_SOURCE }}
        run: pip install "$SOURCE"

      # Only a pass has the status 0, so an undecided gate fails the job too.
      - name: Gate
        id: gate
        env:
          MODEL_KEY: ${{ secrets.MODEL_KEY }}  # as the policy's `api_key_env` names it
        run: >-
          shiftwatch gate policy.yaml --max-pairs 2000
          --out pairs.jsonl --report report.html --markdown verdict.md
          >> "$GITHUB_STEP_SUMMARY"

      # The verdict, the pairs and the report quote prompts and replies. Mind who can read them.
      - name: Comment
        if: ${{ !cancelled() && hashFiles('verdict.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file verdict.md --edit-last --create-if-none
      - name: Keep the pairs and the report
        id: keep
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gate
          path: |
            pairs.jsonl
            report.html
            verdict.md
