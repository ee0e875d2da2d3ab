name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    # The formatters' verdicts depend on their versions, which are Debian 12's.
    container:
      image: debian:12
      options: --init --cap-add=SYS_PTRACE
      volumes:
        - /usr/share/miniconda:/usr/share/miniconda
    steps:
      - name: Install git, and lend the runner's conda to ./dev
        run: |
          apt-get update -q
          apt-get install -qy --no-install-recommends ca-certificates git
          echo /usr/share/miniconda/condabin >>"$GITHUB_PATH"
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: .ci/run
