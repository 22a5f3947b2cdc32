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
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      POLICY: policy.yaml
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      # PyTorch's CPU build goes in first, because pip's default on Linux is the much larger CUDA
      # build. For a GPU runner or a mirror, set the repository's variable TORCH_INDEX_URL to
      # another index, such as https://download.pytorch.org/whl/cu130.
      - name: Install
        id: install
        env:
          SOURCE: ${{ vars.SHIFTWATCH_SOURCE }}
          TORCH_INDEX_URL: ${{ vars.TORCH_INDEX_URL }}
        run: |
          pip install --upgrade pip  # an old pip refuses some wheels on PyTorch's index
          pip install --index-url "${TORCH_INDEX_URL:-https://download.pytorch.org/whl/cpu}" 'torch>=2.11,<3'
          pip install "$SOURCE"

      # Only a pass has the status 0, so an undecided gate fails the job too.
      - name: Gate
        id: gate
        env:
          MODEL_KEY: ${{ secrets.MODEL_KEY }}  # as the policy's `api_key_env` names it
        run: >-
          shiftwatch gate "$POLICY" --max-pairs 2000
          --out pairs.jsonl --report report.html --markdown verdict.md
          >> "$GITHUB_STEP_SUMMARY"

      # The verdict, the pairs and the report quote prompts and replies. Mind who can read them.
      # A hidden first line marks the comment, so each job updates its own and no other.
      - name: Comment
        id: comment
        if: ${{ !cancelled() && hashFiles('verdict.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          MATRIX: ${{ toJSON(matrix) }}
        shell: bash
        run: |
          key=$(printf '%s\n' "$GITHUB_WORKFLOW" "$GITHUB_JOB" "$MATRIX" "$POLICY" | sha256sum)
          export MARKER="<!-- shiftwatch gate ${key:0:16} -->"
          { printf '%s\n\n' "$MARKER"; cat verdict.md; } > comment.md
          issues="repos/$GITHUB_REPOSITORY/issues"
          mine='.[] | select(.user.type == "Bot" and (.body // "" | startswith(env.MARKER))) | .id'
          id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$mine" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$issues/comments/$id" --field body=@comment.md
          else
            gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@comment.md
          fi
      - name: Keep the pairs and the report
        id: keep
        if: always()
        uses: actions/upload-artifact@v6
        with:
          name: ${{ github.job }}-${{ strategy.job-index }}
          path: |
            pairs.jsonl
            report.html
            verdict.md
