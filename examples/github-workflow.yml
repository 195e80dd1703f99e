# Evaluates a pull request beside the branch that it targets, posts the comparison, and fails if it may be worse.
# Save it as .github/workflows/evaluate.yml, add the secret OPENAI_API_KEY, and change the values under `env`.
name: Evaluate

on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: evaluate-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  TABLE: questions.csv
  AGENT: rag.py:answer
  MODEL: openai/gpt-6-luna
  ATTEMPTS: 3
  # For both runs together.
  MAX_USD: 2
  # In percentage points. Choose no less than the comparison's "Detectable" figure.
  MAX_DROP: 10

jobs:
  evaluate:
    # A pull request from a fork gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          path: candidate
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: baseline
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        # requirements.txt lists Evenhand too. Ubuntu 24.04 forbids the namespaces that bubblewrap needs.
        run: |
          sudo apt-get update && sudo apt-get install -y bubblewrap
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          pip install -r candidate/requirements.txt
      - name: Run both
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        # Both answer the baseline's table, so a pull request cannot pass by changing the answers.
        run: |
          cap=$(python -c "print($MAX_USD / 2)")
          for side in baseline candidate; do
            evenhand run "baseline/$TABLE" --agent "$side/$AGENT" --model "$MODEL" -k "$ATTEMPTS" \
              --max-usd "$cap" --out "runs/$side"
          done
      - name: Compare
        id: compare
        run: evenhand compare runs/candidate runs/baseline --max-drop "$MAX_DROP" --format markdown > comparison.md
      - name: Post the comparison
        if: ${{ !cancelled() && steps.compare.outcome != 'skipped' }}
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          cat comparison.md >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$NUMBER" --body-file comparison.md --edit-last --create-if-none
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: runs
          path: runs
