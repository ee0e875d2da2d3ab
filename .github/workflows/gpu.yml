# Off until the repository's variable TCGD_GPU_RUNNER is "true". No pull request starts it, since the runner is your own.
name: GPU

on:
  schedule:
    - cron: 17 2 * * *
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: gpu
  cancel-in-progress: false

jobs:
  gpu-check:
    if: vars.TCGD_GPU_RUNNER == 'true'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 120
    env:
      RUN_ID: gpu-${{ github.run_id }}-${{ github.run_attempt }}
      REVISION: ${{ github.sha }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: .ci/with-status build build ./dev build
      - run: .ci/with-status build gpu-check ./dev gpu-check
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: ${{ env.RUN_ID }}
          path: build/*.json
