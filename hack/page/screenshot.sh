#!/usr/bin/env bash
# Draws the README's picture of the page, from the example fleet.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/../lib.sh"

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
# The status is 1, since the example has hosts that cannot be emptied.
"$CARGO_TARGET_DIR/release/berth" maintain -f "$root/examples/fleet.yaml" -o html >"$folder/page.html" || [ $? = 1 ]
HOME=$folder chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update \
  --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir="$folder" --hide-scrollbars --window-size=1100,640 \
  --screenshot="$root/docs/fleet.png" "file://$folder/page.html" 2>/dev/null
