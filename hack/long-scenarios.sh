#!/usr/bin/env bash
# Prints the scenarios of make test-long, or as many of them as the argument says. SEED chooses those, and is the commit by
# default. Most start API servers of their own, each of which costs as much as several other scenarios.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

long=(
  adoption::r6_s3_the_gate_turned_on
  capk::a_capk_cluster_is_adopted_though_killed
  classes::a_production_cluster_runs
  contract::l5_both_backends
  counting::an_older_kubevirt
  differential::eligible_always_agrees
  drains::m5_a_drain_that_would_break_quorum
  faults::the_end_is_as_right
  maintenance::a_control_plane_keeps_its_quorum
  maintenance::a_job_hands_over
  maintenance::a_job_on_two_sites
  networks::nor_does_a_kubevirt
  operation::a_manager_keeps_to_its_share
  providers::k0s_controllers
  rebalancing::with_auto_rebalance
  rollouts::r1_a_control_plane_with_a_spare_host
  rollouts::r1_a_control_plane_with_no_spare_host
  scaling::s8_a_dead_zone
  shipping::a_cluster_class_makes_a_cluster
  site_faults::no_slip_with_a_site
  sites::a_cluster_on_three_sites
  sites::a_site_is_left
  sites::tenants_share_one_watch
  tight::a_tight_fleet_that_clusters_share
  tight::tight_fleets_start_whole
  tight::where_vms_are_not_updated_live
  vsphere::a_control_plane_has_a_zone_each
  vsphere_waits::a_restart_of_the_manager
)

count=${1:-${#long[@]}}
seed=${SEED:-$(git -C "$root" rev-parse HEAD 2>/dev/null || echo 1)}
for name in "${long[@]}"; do
  grep --quiet --recursive "${name#*::}" "$root/e2e/tests/scenarios" || die "there is no scenario $name; correct $0"
  echo "$(sha256sum <<<"$seed $name" | cut --characters 1-16) $name"
done | sort | sed --quiet "1,${count}s/.* //p"
