//! Runs `berth`, and writes small fleets for it.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::Value;

pub(crate) const EXAMPLE: &str = include_str!("../../../../examples/fleet.yaml");

#[derive(Debug, PartialEq)]
pub(crate) struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }
}

/// With an environment in which any use of a default kubeconfig fails.
pub(crate) fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.args(arguments.split(' ')).env_clear().env("KUBECONFIG", "no-such-kubeconfig");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn run(command: &mut Command, input: &[u8]) -> Run {
    let mut child = command.spawn().unwrap();
    // It may refuse its arguments before it reads anything.
    _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { status: output.status.code().unwrap(), stdout, stderr }
}

pub(crate) fn berth(arguments: &str, input: impl AsRef<[u8]>) -> Run {
    run(command(arguments).args(["-f", "-"]), input.as_ref())
}

pub(crate) fn host(name: &str, zone: &str, memory: &str) -> String {
    format!(
        "---
apiVersion: v1
kind: Node
metadata:
  name: {name}
  labels:
    kubernetes.io/arch: amd64
    kubernetes.io/hostname: {name}
    kubevirt.io/schedulable: true
    topology.kubernetes.io/zone: {zone}
status:
  allocatable:
    cpu: 64
    memory: {memory}
    pods: 110
    ephemeral-storage: 1Ti
    devices.kubevirt.io/kvm: 1k
    devices.kubevirt.io/tun: 1k
    devices.kubevirt.io/vhost-net: 1k
"
    )
}

pub(crate) fn cluster(name: &str) -> String {
    format!(
        "---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {{name: {name}}}
spec: {{infrastructureRef: {{kind: BerthCluster, name: {name}}}}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthCluster
metadata: {{name: {name}}}
spec: {{}}
"
    )
}

/// `extra` is one more line of the machine's spec, and line 11 of the result.
pub(crate) fn pool(cluster: &str, name: &str, replicas: u32, memory: &str, extra: &str) -> String {
    format!(
        "---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: BerthMachineTemplate
metadata: {{name: {name}}}
spec:
  template:
    spec:
      cpus: 2
      memory: {memory}
      image: example.invalid/node:v1
      {extra}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {{name: {name}}}
spec:
  clusterName: {cluster}
  replicas: {replicas}
  template:
    spec:
      infrastructureRef: {{kind: BerthMachineTemplate, name: {name}}}
"
    )
}

/// Two machines of `web` on one host.
pub(crate) fn small_fleet() -> String {
    pool("oak", "web", 2, "8Gi", "") + &cluster("oak") + &host("h1", "east", "32Gi")
}

/// One object, with the rest of its fields in YAML's flow style.
pub(crate) fn object(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, {rest}}}\n")
}

/// The line of a machine's spec that gives its instance these fields.
pub(crate) fn instance(fields: &str) -> String {
    format!("kubevirt: {{virtualMachineTemplate: {{spec: {{template: {{spec: {{{fields}}}}}}}}}}}")
}

/// Three machines of 8Gi, with one more line in their spec, and `more` objects. Nothing else said, they go to east.
pub(crate) fn two_zones(extra: &str, more: &str) -> String {
    [
        pool("oak", "web", 3, "8Gi", extra),
        cluster("oak"),
        host("e1", "east", "128Gi"),
        host("w1", "west", "64Gi"),
        more.into(),
    ]
    .concat()
}

/// What a strict plan says of its first pool: the exit status, the machines by zone, the reason and the warnings' codes.
pub(crate) fn verdict(input: &str) -> String {
    let run = berth("plan --strict -o json", input);
    let plan = run.json();
    let pool = &plan["pools"][0];
    format!("{} {} {} {}", run.status, pool["zones"], pool["reason"], plan["warningCodes"])
        .replace('"', "")
        .replace("null", "[]")
}

pub(crate) fn vms(run: &Run) -> Vec<Value> {
    run.json()["items"].as_array().unwrap().iter().filter(|item| item["kind"] == "VirtualMachine").cloned().collect()
}
