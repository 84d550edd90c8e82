self-hosted-runner:
  labels: [gfx1151]
