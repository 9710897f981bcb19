# Derive the rules from the week's releases, test them by training, and propose what changed. See docs/reference/matrix.md.
name: matrix

on:
  schedule:
    - cron: "23 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency: matrix

defaults:
  run:
    shell: bash

env:
  PYTHON_VERSION: "3.11"
  ENVFORGE_TORCH_INDEX: "off"

jobs:
  refresh:
    runs-on: ubuntu-latest
    timeout-minutes: 300
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/envforge/evidence-*
          key: evidence-${{ matrix.shard }}-${{ github.run_id }}
          restore-keys: evidence-${{ matrix.shard }}-
      - run: make setup
      - run: .venv/bin/envforge matrix refresh --into compat/derived --shard "$SHARD"
      # A patch holds only this shard's files, so that its old copies of the others overwrite nothing.
      - run: git add compat && git diff --cached > "refresh-${SHARD%/*}.patch"
      - uses: actions/upload-artifact@v4
        with:
          name: refresh-${{ matrix.shard }}
          path: refresh-*.patch

  verify:
    needs: refresh
    runs-on: ubuntu-latest
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]
        sets: [rules, random, calendar]
    steps:
      - name: Make room for several torches
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/ghc
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - uses: actions/download-artifact@v5
        with:
          pattern: refresh-*
          merge-multiple: true
      - run: git apply --allow-empty refresh-*.patch
      - run: make setup
      - name: Install and train
        env:
          SHARD: ${{ matrix.shard }}/12
          SETS: ${{ matrix.sets }}
        timeout-minutes: 330
        run: |
          chosen=()
          if [ "$SETS" = random ]; then chosen=(--random 240 --seed "$GITHUB_RUN_NUMBER"); fi
          if [ "$SETS" = calendar ]; then chosen=(--rule "calendar-*"); fi
          # Status 1 means a surprise, which is a result. A date that does not train needs a person, so it fails the job.
          .venv/bin/envforge matrix verify "${chosen[@]}" --shard "$SHARD" --jobs 3 --into results \
            | tee -a "$GITHUB_STEP_SUMMARY" || [[ $? = 1 && $SETS != calendar ]]
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: verify-${{ matrix.sets }}-${{ matrix.shard }}
          path: results

  # The only job that may write. It runs none of the packages under test.
  propose:
    needs: [refresh, verify]
    if: ${{ !cancelled() && needs.refresh.result == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSION }}
      - uses: actions/download-artifact@v5
        with:
          path: ${{ runner.temp }}/shards
      - run: make setup
      - name: Merge the shards
        run: |
          shopt -s nullglob
          git apply --allow-empty "$RUNNER_TEMP"/shards/refresh-*/*.patch
          .venv/bin/python -m envforge.maintenance.verify.rules compat/derived/ran.toml "$RUNNER_TEMP"/shards/verify-*/ran.toml
          cat /dev/null "$RUNNER_TEMP"/shards/verify-*/trials.jsonl > "$RUNNER_TEMP/trials.jsonl"
          make picture
          git add compat docs/matrix.svg
          git diff --cached > "$RUNNER_TEMP/matrix.patch"
      - uses: actions/upload-artifact@v4
        with:
          name: results
          path: |
            ${{ runner.temp }}/trials.jsonl
            ${{ runner.temp }}/matrix.patch
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if git diff --cached --quiet; then exit 0; fi
          git switch --create "matrix/$GITHUB_RUN_NUMBER-$GITHUB_RUN_ATTEMPT"
          git -c user.name="github-actions[bot]" -c user.email="github-actions[bot]@users.noreply.github.com" \
            commit --message "Refresh the matrix"
          git push --set-upstream origin HEAD
          gh pr create --title "Refresh the matrix" \
            --body "The trials are in the results of $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
