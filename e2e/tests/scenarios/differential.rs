//! `berth explain` against the real scheduler, on random hosts, rules and disks.
//!
//! Each host of a case is probed with a launcher Pod that asks for a resource which only that host has. Unlike a
//! pin, that leaves the Pod's selectors and spread domains as they are.

use anyhow::{Context, Result};
use berth_lab::{
    Settings, demo, launcher,
    manifests::{Object, merge, merged},
};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::{objects::*, scene::settles};

const CASES: u64 = 300;
const HOSTS: usize = 3;
const ZONES: [&str; 3] = ["a", "b", "c"];

struct Case {
    name: String,
    rng: Rng,
    /// What both Berth and the scheduler are given.
    world: Vec<Value>,
    spec: Value,
    /// The claims that a probe must make for itself, as (class, size).
    new_disks: Vec<(String, &'static str)>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let name = format!("c{seed}");
        let spec =
            machine_spec(json!({"architecture": "amd64", "disks": [], "placement": {"nodeSelector": {SCENE: name}}}));
        let mut case = Self { name, rng: Rng::with_seed(seed), world: Vec::new(), spec, new_disks: Vec::new() };
        (0..HOSTS).for_each(|host| case.add_host(host));
        case.add_rules();
        case.add_disks();
        case
    }

    fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    fn host(&self, number: usize) -> String {
        format!("{}-h{number}", self.name)
    }

    fn add_host(&mut self, number: usize) {
        let name = self.host(number);
        let mut node = demo::host(&name, self.pick(&ZONES), 0);
        // 4Gi and its launcher need 4372Mi and 35M, and 205m of CPU.
        let memory = self.pick(&["16Gi", "16Gi", "16Gi", "16Gi", "4406Mi", "4405Mi"]);
        let cpu = self.pick(&["8", "8", "8", "8", "8", "205m", "204m"]);
        let rack = Some(self.pick(&["1", "02", "3", "x"])).filter(|_| !self.one_in(6));
        let effect = self.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]);
        let mut taints = Vec::from_iter(self.one_in(5).then(|| json!({"key": "team", "value": "a", "effect": effect})));
        let is_cordoned = self.one_in(15);
        taints.extend(is_cordoned.then(|| json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})));
        let labels = json!({SCENE: self.name, "rack": rack, "kubevirt.io/schedulable": (!self.one_in(25)).to_string()});
        let room = json!({"memory": memory, "cpu": cpu, "example.com/gpu": self.pick(&["0", "1"]), format!("example.com/probe{number}"): "1"});
        merge(
            &mut node,
            json!({"metadata": {"labels": labels}, "spec": {"taints": taints, "unschedulable": is_cordoned}, "status": {"allocatable": room}}),
        );
        self.world.push(node);
        for peer in 0..self.pick(&[0, 0, 0, 1, 2]) {
            let pod = load(&format!("{name}-{peer}"), &name, self.pick(&["0", "0", "6Gi"]));
            self.world.push(merged(pod, json!({"metadata": {"labels": {"peer": self.name}}})));
        }
    }

    fn terms(&mut self) -> Value {
        let requirement = |case: &mut Self| match case.rng.u8(..7) {
            0 => label_in(ZONE, &[case.pick(&ZONES), case.pick(&ZONES)]),
            1 => label_in("rack", &[case.pick(&["1", "2", "3"]), "x"]),
            2 | 3 => json!({"key": "rack", "operator": "NotIn", "values": [case.pick(&["1", "02"])]}),
            4 => json!({"key": "rack", "operator": case.pick(&["Exists", "DoesNotExist"])}),
            _ => json!({"key": "rack", "operator": case.pick(&["Gt", "Lt"]), "values": [case.pick(&["1", "2", "3"])]}),
        };
        let term = |case: &mut Self| match case.one_in(5) {
            true => {
                json!({"matchFields": [{"key": "metadata.name", "operator": case.pick(&["In", "NotIn"]), "values": [case.host(0)]}]})
            }
            false => {
                json!({"matchExpressions": (0..case.pick(&[1, 1, 2])).map(|_| requirement(case)).collect::<Vec<_>>()})
            }
        };
        json!({"nodeSelectorTerms": (0..self.rng.u8(1..4)).map(|_| term(self)).collect::<Vec<_>>()})
    }

    fn add_rules(&mut self) {
        let tolerations = [
            json!({"operator": "Exists"}),
            json!({"key": "team", "value": "a", "effect": "NoSchedule"}),
            json!({"key": "team", "value": "b"}),
        ];
        let mut placement =
            json!({"tolerations": tolerations.get(self.rng.usize(..5)).into_iter().collect::<Vec<_>>()});
        if self.one_in(3) {
            placement["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = self.terms();
        }
        if self.one_in(4) {
            placement["topologySpreadConstraints"] = json!([{
                "maxSkew": self.rng.u8(1..3),
                "minDomains": self.pick(&[1, 1, 4]),
                "topologyKey": self.pick(&[HOSTNAME, ZONE, "rack"]),
                "whenUnsatisfiable": "DoNotSchedule",
                "nodeTaintsPolicy": self.pick(&["Honor", "Ignore"]),
                "labelSelector": {"matchLabels": {"peer": self.name}},
            }]);
        }
        let gpus = self
            .one_in(8)
            .then(|| json!({"domain": {"devices": {"gpus": [{"name": "a", "deviceName": "example.com/gpu"}]}}}));
        let instance = json!({"metadata": {"labels": {"peer": self.name}}, "spec": gpus.unwrap_or(json!({}))});
        merge(
            &mut self.spec,
            json!({"placement": placement, "kubevirt": {"virtualMachineTemplate": {"spec": {"template": instance}}}}),
        );
    }

    fn add_disks(&mut self) {
        let name = self.name.clone();
        let mut disks = Vec::new();
        match self.rng.u8(..8) {
            kind @ (0 | 1) => {
                let reach = if kind == 0 { self.terms() } else { Value::Null };
                let [mut volume, claim] = bound_claim("default", &name, "ReadWriteMany", reach);
                if kind == 1 {
                    let key = self.pick(&[ZONE, "failure-domain.beta.kubernetes.io/zone"]);
                    volume["metadata"]["labels"] = json!({key: self.pick(&["a", "a__b", "b____c"])});
                }
                self.world.extend([volume, claim]);
                disks.push(json!({"name": "old", "claimName": name}));
            }
            kind @ (2..=4) => {
                let topology = json!([{"matchLabelExpressions": [{"key": ZONE, "values": [self.pick(&ZONES)]}]}]);
                let class = if kind == 2 {
                    json!({"allowedTopologies": topology})
                } else {
                    json!({"provisioner": "kubernetes.io/no-provisioner"})
                };
                self.world.push(late_class(&name, class));
                for number in 0..self.rng.usize(..7) {
                    let volume = volume(
                        &format!("{name}-{number}"),
                        &name,
                        "ReadWriteOnce",
                        any_of([label_in(HOSTNAME, &[&self.host(number % HOSTS)])]),
                    );
                    let size = self.pick(&["5Gi", "20Gi", "20Gi"]);
                    self.world.push(merged(volume, json!({"spec": {"capacity": {"storage": size}}})));
                }
                for number in 0..self.pick(&[1, 1, 2]) {
                    let size = self.pick(&["5Gi", "10Gi"]);
                    disks.push(json!({"name": format!("new{number}"), "size": size, "storageClassName": name}));
                    self.new_disks.push((name.clone(), size));
                }
            }
            _ => {}
        }
        self.spec["disks"] = disks.into();
    }

    /// A probe's claims, and then its Pod.
    fn probe(&self, host: usize) -> Vec<Value> {
        let name = self.host(host);
        let placement = &self.spec["placement"];
        let claim = |(number, (class, size)): (usize, &(String, &str))| {
            merged(
                claim(&format!("{name}-{number}"), class, "ReadWriteOnce"),
                json!({"spec": {"resources": {"requests": {"storage": size}}}}),
            )
        };
        let mut objects: Vec<_> = self.new_disks.iter().enumerate().map(claim).collect();
        let claims = objects
            .iter()
            .map(Object::name)
            .chain(self.spec.list("/disks").iter().filter_map(|disk| disk["claimName"].as_str()));
        let volumes: Vec<_> =
            claims.map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})).collect();
        let mut spreads = placement["topologySpreadConstraints"].clone();
        if let Some(spread) = spreads.get_mut(0) {
            let others: Vec<_> = (0..HOSTS).filter(|other| *other != host).map(|other| self.host(other)).collect();
            spread["labelSelector"]["matchExpressions"] =
                json!([{"key": "probe", "operator": "NotIn", "values": others}]);
        }
        let template = json!({"metadata": {"labels": {"probe": name}}, "spec": {
            "domain": {"cpu": {"cores": 2}, "memory": {"guest": "4Gi"}},
            "affinity": {"nodeAffinity": placement["nodeAffinity"]},
            "nodeSelector": placement["nodeSelector"],
            "tolerations": placement["tolerations"],
            "topologySpreadConstraints": spreads,
            "volumes": volumes,
        }});
        let vm = merged(
            self.spec["kubevirt"]["virtualMachineTemplate"].clone(),
            json!({"metadata": {"name": name}, "spec": {"template": template}}),
        );
        let mut pod = merged(
            launcher::pod(&launcher::instance(&vm, None), "probe"),
            json!({"metadata": {"ownerReferences": null}}),
        );
        for amounts in ["requests", "limits"] {
            pod["spec"]["containers"][0]["resources"][amounts][format!("example.com/probe{host}")] = "1".into();
        }
        objects.push(pod);
        objects
    }

    async fn berths_answer(&self, dir: &std::path::Path) -> Result<Vec<Value>> {
        let demand = cluster("oak", json!({})).into_iter().chain(pool("oak", "web", 1, self.spec.clone()));
        let file = dir.join(format!("{}.json", self.name));
        std::fs::write(
            &file,
            json!({"apiVersion": "v1", "kind": "List", "items": demand.chain(self.world.clone()).collect::<Vec<_>>()})
                .to_string(),
        )?;
        let mut berth = tokio::process::Command::new(Settings::from_environment()?.bin_dir.join("berth"));
        let output = berth.args(["explain", "web", "-o", "json", "-f"]).arg(&file).output().await?;
        let answer: Value = serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        Ok(answer.list("/hosts").to_vec())
    }
}

fn with_only_the_scheduler_at_work(lab: &mut Settings) {
    (lab.runs_cluster_api, lab.has_vm_operator) = (false, false);
    lab.manager_args = vec!["--namespace=differential".into()];
}

scenario!(eligible_always_agrees_with_the_real_scheduler, "differential", alone with_only_the_scheduler_at_work, |scene| {
    let cases: Vec<_> = (0..CASES).map(Case::new).collect();
    let create_all = async |sets: Vec<Vec<Value>>| {
        let create = async |objects: Vec<Value>| {
            for object in &objects {
                scene.api.create(object).await?;
            }
            anyhow::Ok(())
        };
        futures::stream::iter(sets).map(create).buffer_unordered(8).try_collect::<()>().await
    };
    create_all(cases.iter().map(|case| case.world.clone()).collect()).await?;
    for kind in ["PersistentVolumeClaim", "PersistentVolume"] {
        let pending = async || {
            Ok(scene
                .api
                .list(kind, "", "")
                .await?
                .iter()
                .filter(|object| object["status"]["phase"] == "Pending")
                .count())
        };
        settles("volumes and claims to settle", 0, pending).await?;
    }
    create_all(cases.iter().flat_map(|case| (0..HOSTS).map(|host| case.probe(host))).collect()).await?;

    let mut verdicts = Vec::new();
    for case in &cases {
        verdicts.extend(case.berths_answer(&scene.dir).await?);
    }
    let eligible = verdicts.iter().filter(|verdict| verdict["eligible"] == true).count();
    assert!(
        verdicts.len() == cases.len() * HOSTS && (200..700).contains(&eligible),
        "{eligible} of {} hosts are eligible",
        verdicts.len()
    );
    let disagreements = async || {
        let pods = scene.api.list("Pod", "default", "probe").await?;
        let schedulers_answer = |host: &str| {
            let pod = pods.iter().find(|pod| pod.label("probe") == host)?;
            if pod.text("/spec/nodeName") == host {
                Some(true)
            } else {
                (pod.condition("PodScheduled")["reason"] == "Unschedulable").then_some(false)
            }
        };
        Ok(verdicts
            .iter()
            .filter(|verdict| schedulers_answer(verdict.text("/name")) != verdict["eligible"].as_bool())
            .cloned()
            .collect::<Vec<_>>())
    };
    settles("the scheduler to agree", Vec::<Value>::new(), disagreements).await?;
});
