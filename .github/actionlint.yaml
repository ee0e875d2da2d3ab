self-hosted-runner:
  labels: [gpu]
config-variables: [TCGD_GPU_RUNNER, TCGD_GPU_QUIET, TCGD_PUBLISH_HISTORY]
