# For hack/check-alerts.sh. Each alert is quiet until its time is up, and then fires only for the first series.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'berth_leader{pod="one"}'
        values: 1+0x10 0+0x10
      - series: 'berth_leader{pod="two"}'
        values: 0+0x20
    alert_rule_test:
      - {eval_time: 15m, alertname: BerthHasNoLeader}
      - eval_time: 17m
        alertname: BerthHasNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No manager is working, so new machines get no VM and host drains wait. See its log.

  - interval: 1m
    input_series:
      - series: 'berth_unplaced_machines{namespace="a", cluster="oak", kind="MachineDeployment", pool="web", reason="NeverFits"}'
        values: 2+0x20
    alert_rule_test:
      - {eval_time: 14m, alertname: BerthMachinesUnplaced}
      - eval_time: 16m
        alertname: BerthMachinesUnplaced
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, cluster: oak, kind: MachineDeployment, pool: web, reason: NeverFits}
            exp_annotations:
              summary: >-
                2 machines of a/oak have no place: NeverFits. Run berth explain web.

  - interval: 1m
    input_series:
      - series: 'berth_unready_machines{namespace="a", cluster="oak", kind="MachineDeployment", pool="web", reason="VMFailed"}'
        values: 3+0x20
      - series: 'berth_unready_machines{namespace="a", cluster="oak", kind="MachineDeployment", pool="web", reason="VMStarting"}'
        values: 1+0x20
      - series: 'berth_unready_machines{namespace="a", cluster="oak", kind="MachineDeployment", pool="gpu", reason="WaitingForHost"}'
        values: 1+0x20
    alert_rule_test:
      - {eval_time: 9m, alertname: BerthMachinesStuck}
      - eval_time: 11m
        alertname: BerthMachinesStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, cluster: oak, kind: MachineDeployment, pool: web, reason: VMFailed}
            exp_annotations:
              summary: >-
                3 machines of pool web in a/oak do not run: VMFailed. Run berth status.

  - interval: 1m
    input_series:
      - series: 'berth_unready_machines{namespace="a", cluster="oak", kind="MachineDeployment", pool="web", reason="VMStarting"}'
        values: 1+0x70
      - series: 'berth_unready_machines{namespace="a", cluster="oak", kind="MachineDeployment", pool="web", reason="VMFailed"}'
        values: 3+0x70
    alert_rule_test:
      - {eval_time: 59m, alertname: BerthMachinesSlow}
      - eval_time: 61m
        alertname: BerthMachinesSlow
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, cluster: oak, kind: MachineDeployment, pool: web, reason: VMStarting}
            exp_annotations:
              summary: Pool web in a/oak has had machines in VMStarting for an hour. See their Ready conditions.

  - interval: 1m
    input_series:
      - series: 'berth_evacuating_machines{namespace="a", cluster="oak", kind="MachineDeployment", pool="web", reason="DisksWouldBeLost"}'
        values: 1+0x70
    alert_rule_test:
      - {eval_time: 59m, alertname: BerthDrainWaits}
      - eval_time: 61m
        alertname: BerthDrainWaits
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, cluster: oak, kind: MachineDeployment, pool: web, reason: DisksWouldBeLost}
            exp_annotations:
              summary: >-
                A host drain has waited an hour for pool web in a/oak (DisksWouldBeLost).
                See Evacuating on its VirtualMachineGroup.

  - interval: 1m
    input_series:
      - series: 'berth_quorum_at_risk{namespace="a", cluster="oak", loss="host"}'
        values: 1+0x40
      - series: 'berth_quorum_at_risk{namespace="a", cluster="elm", loss="host"}'
        values: 0+0x40
      - series: 'berth_quorum_at_risk{namespace="a", cluster="elm", loss="zone"}'
        values: 1+0x40
    alert_rule_test:
      - {eval_time: 29m, alertname: BerthQuorumAtRisk}
      - eval_time: 31m
        alertname: BerthQuorumAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, cluster: oak, loss: host}
            exp_annotations:
              summary: Losing one host could cost a/oak its control plane. See SurvivesHostLoss on its VirtualMachineGroup.

  - interval: 1m
    input_series:
      - series: 'berth_quorum_at_risk{namespace="a", cluster="oak", loss="zone"}'
        values: 0+0x9 1+0x40
      - series: 'berth_quorum_at_risk{namespace="a", cluster="elm", loss="zone"}'
        values: 1+0x50
    alert_rule_test:
      - {eval_time: 39m, alertname: BerthZoneMarginLost}
      - eval_time: 41m
        alertname: BerthZoneMarginLost
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, cluster: oak}
            exp_annotations:
              summary: a/oak would no longer survive the loss of a zone.

  - interval: 1m
    input_series:
      - series: 'berth_zone_skew{namespace="a", cluster="oak", kind="MachineDeployment", pool="web"}'
        values: 2+0x70
      - series: 'berth_zone_skew{namespace="a", cluster="oak", kind="MachineDeployment", pool="db"}'
        values: 1+0x70
    alert_rule_test:
      - {eval_time: 59m, alertname: BerthZonesUneven}
      - eval_time: 61m
        alertname: BerthZonesUneven
        exp_alerts:
          - exp_labels: {severity: info, namespace: a, cluster: oak, kind: MachineDeployment, pool: web}
            exp_annotations:
              summary: The zones of pool web in a/oak differ by 2 machines. Run berth rebalance --replace.

  - interval: 1m
    input_series:
      - series: 'berth_reconciles_total{worker="BerthMachine", result="error"}'
        values: 0+1x20
      - series: 'berth_reconciles_total{worker="BerthCluster", result="conflict"}'
        values: 0+1x20
    alert_rule_test:
      - {eval_time: 14m, alertname: BerthReconcilesFailing}
      - eval_time: 18m
        alertname: BerthReconcilesFailing
        exp_alerts:
          - exp_labels: {severity: warning, worker: BerthMachine}
            exp_annotations:
              summary: Reconciles of BerthMachine keep failing. See the Ready conditions and the manager's log.

  - interval: 1m
    input_series:
      - series: 'berth_site_silent{namespace="a", cluster="oak", site="dc2"}'
        values: 1+0x10
      - series: 'berth_leftovers{namespace="a", site="dc1"}'
        values: 2+0x400
    alert_rule_test:
      - {eval_time: 4m, alertname: BerthSiteSilent}
      - eval_time: 6m
        alertname: BerthSiteSilent
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a, cluster: oak, site: dc2}
            exp_annotations:
              summary: Site dc2 of a/oak does not answer. Run berth status.
      - {eval_time: 359m, alertname: BerthLeftovers}
      - eval_time: 361m
        alertname: BerthLeftovers
        exp_alerts:
          - exp_labels: {severity: info, namespace: a, site: dc1}
            exp_annotations:
              summary: 2 VMs or disks in a on site dc1 have outlived their machine. Run berth orphans -A.
