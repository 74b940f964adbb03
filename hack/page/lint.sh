#!/usr/bin/env bash
# Lints the script of the HTML page, and checks its types. The tools are installed in the cache, beside a copy of the script.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/../lib.sh"

need npm "with Node.js 20 or later, to lint the page's script"
mkdir -p "$cache/page"
cd "$cache/page"
cp "$root"/hack/page/{package.json,package-lock.json,eslint.config.js} "$root/crates/cli/src/commands/page/page.js" .
if ! is_installed page "$(cksum package-lock.json)"; then
  npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier >&2
  mark_installed page "$(cksum package-lock.json)"
fi
node_modules/.bin/eslint page.js
node_modules/.bin/tsc --noEmit --allowJs --checkJs --strict --target es2022 --module es2022 --lib es2022,dom page.js
