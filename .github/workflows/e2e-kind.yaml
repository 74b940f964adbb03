name: e2e-kind
on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  e2e-kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: hack/tools/go.mod
          cache-dependency-path: hack/tools/go.sum
      - run: rustup default 1.95
      - name: Allow the watches of four nodes
        run: sudo sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=1048576
      - run: make e2e-kind KUBEVIRT=real
