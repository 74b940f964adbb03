#!/usr/bin/env bash
# Makes sure that Chromium is on PATH. For root, it installs the system's package.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/../lib.sh"

if ! have chromium && have apt-get && [ "$(id -u)" = 0 ]; then
  step "Installing Chromium"
  apt-get -qq update || true
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium fonts-dejavu-core >/dev/null
fi
need chromium "to test the page"
