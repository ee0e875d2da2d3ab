# Off until the repository's variable TCGD_PUBLISH_HISTORY is "true". docs/history.md explains it.
name: History

on:
  workflow_run:
    workflows: [GPU]
    types: [completed]
  workflow_dispatch:

permissions: {}

jobs:
  publish:
    if: >-
      vars.TCGD_PUBLISH_HISTORY == 'true' &&
      github.ref == format('refs/heads/{0}', github.event.repository.default_branch) &&
      (github.event_name == 'workflow_dispatch' ||
       (github.event.workflow_run.head_branch == github.event.repository.default_branch &&
        github.event.workflow_run.head_repository.full_name == github.repository &&
        github.event.workflow_run.conclusion != 'skipped'))
    # One at a time, so that each month gets one draft and no older page replaces a newer one.
    concurrency:
      group: history
      cancel-in-progress: false
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read
      contents: write
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    env:
      RUN_ID: gpu-${{ github.event.workflow_run.id }}-${{ github.event.workflow_run.run_attempt }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build
        run: |
          ./dev build
          echo "$PWD/build/prefix/bin" >>"$GITHUB_PATH"
          mkdir -p build/reports build/runs/records
      # Unlike a name, a pattern may match nothing.
      - uses: actions/download-artifact@v7
        if: github.event_name == 'workflow_run'
        with:
          pattern: ${{ env.RUN_ID }}
          merge-multiple: true
          path: build/reports
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - name: Archive the run
        if: github.event_name == 'workflow_run'
        env:
          REVISION: ${{ github.event.workflow_run.head_sha }}
          RUN_URL: ${{ github.event.workflow_run.html_url }}/attempts/${{ github.event.workflow_run.run_attempt }}
          QUIET: ${{ vars.TCGD_GPU_QUIET == 'true' && 'yes' || '' }}
        run: |
          status=build/reports/status.json
          [ -f $status ] || echo '{"phase": "runner", "exit_code": 1}' >$status
          tcgd history archive --report $status --history build/runs --run-id "$RUN_ID" --revision "$REVISION" \
            --profile gpu-check --run-url "$RUN_URL" ${QUIET:+--performance-valid}
      - name: Upload it, and render all runs
        env:
          GH_TOKEN: ${{ github.token }}
        run: tcgd history sync --repository "$GITHUB_REPOSITORY" --records build/runs --upload --output build/site
      - uses: actions/upload-pages-artifact@v4
        with:
          path: build/site
      - id: deploy
        uses: actions/deploy-pages@v4
