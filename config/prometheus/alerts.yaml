apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: berth
  namespace: berth-system
spec:
  groups:
    - name: berth
      rules:
        - alert: BerthHasNoLeader
          expr: absent(berth_leader == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No manager is working, so new machines get no VM and host drains wait. See its log.
        - alert: BerthMachinesUnplaced
          expr: berth_unplaced_machines > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $value }} machines of {{ $labels.namespace }}/{{ $labels.cluster }} have no place:
              {{ $labels.reason }}. Run berth explain {{ $labels.pool }}.
        - alert: BerthMachinesStuck
          expr: berth_unready_machines{reason!~"VMStarting|WaitingForImage|Deleting|WaitingForHost"} > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $value }} machines of pool {{ $labels.pool }} in {{ $labels.namespace }}/{{ $labels.cluster }} do not
              run: {{ $labels.reason }}. Run berth status.
        - alert: BerthMachinesSlow
          expr: berth_unready_machines{reason=~"VMStarting|WaitingForImage|Deleting"} > 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: >-
              Pool {{ $labels.pool }} in {{ $labels.namespace }}/{{ $labels.cluster }} has had machines in
              {{ $labels.reason }} for an hour. See their Ready conditions.
        - alert: BerthDrainWaits
          expr: berth_evacuating_machines > 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: >-
              A host drain has waited an hour for pool {{ $labels.pool }} in {{ $labels.namespace }}/{{ $labels.cluster }}
              ({{ $labels.reason }}). See Evacuating on its VirtualMachineGroup.
        - alert: BerthQuorumAtRisk
          expr: berth_quorum_at_risk{loss="host"} == 1
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: >-
              Losing one host could cost {{ $labels.namespace }}/{{ $labels.cluster }} its control plane.
              See SurvivesHostLoss on its VirtualMachineGroup.
        - alert: BerthZoneMarginLost
          # A cluster that never had the margin, as on one zone, is not news.
          expr: >-
            max by (namespace, cluster) (berth_quorum_at_risk{loss="zone"}) == 1
            and min by (namespace, cluster) (min_over_time(berth_quorum_at_risk{loss="zone"}[1d])) == 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.namespace }}/{{ $labels.cluster }} would no longer survive the loss of a zone."
        - alert: BerthZonesUneven
          expr: berth_zone_skew > 1
          for: 1h
          labels: {severity: info}
          annotations:
            summary: >-
              The zones of pool {{ $labels.pool }} in {{ $labels.namespace }}/{{ $labels.cluster }} differ by
              {{ $value }} machines. Run berth rebalance --replace.
        - alert: BerthSiteSilent
          expr: berth_site_silent == 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Site {{ $labels.site }} of {{ $labels.namespace }}/{{ $labels.cluster }} does not answer. Run berth status.
        - alert: BerthLeftovers
          expr: berth_leftovers > 0
          for: 6h
          labels: {severity: info}
          annotations:
            summary: >-
              {{ $value }} VMs or disks in {{ $labels.namespace }} on site {{ $labels.site }} have outlived their machine.
              Run berth orphans -A.
        - alert: BerthReconcilesFailing
          expr: sum by (worker) (rate(berth_reconciles_total{result="error"}[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Reconciles of {{ $labels.worker }} keep failing. See the Ready conditions and the manager's log.
