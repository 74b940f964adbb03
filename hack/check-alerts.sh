#!/usr/bin/env bash
# Runs the alert rules through promtool, with a test that fires each.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

work=$cache/alerts
tests=$root/config/prometheus/alerts_test.yaml
mkdir -p "$work"
# The spec of a PrometheusRule is a file of rules.
sed '1,/^spec:/d' "$root/config/prometheus/alerts.yaml" >"$work/rules.yaml"
cp "$tests" "$work"

"$cache/bin/promtool" check rules "$work/rules.yaml"
"$cache/bin/promtool" test rules "$work/alerts_test.yaml"
sed --quiet 's/.*- alert: //p' "$work/rules.yaml" | while read -r alert; do
  grep --after-context 1 "alertname: $alert$" "$tests" | grep exp_alerts >/dev/null || die "no test in $tests fires $alert"
done
