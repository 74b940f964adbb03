//! `berth explain` against the real scheduler, and admission, on random hosts, rules, disks, priorities and quotas.
//!
//! Each host of a case is probed with a launcher Pod that asks for a resource which only that host has. Unlike a
//! pin, that leaves the Pod's selectors and spread domains as they are.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_lab::{
    Api, Settings, demo, eventually, launcher,
    manifests::{Object, merge, merged},
};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::{
    objects::*,
    scene::{PATIENCE, settles},
};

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
    /// Quotas and LimitRanges. The API server has them in a namespace of the case's own, so that they bind no other.
    limits: Vec<Value>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let name = format!("c{seed}");
        let spec =
            machine_spec(json!({"architecture": "amd64", "disks": [], "placement": {"nodeSelector": {SCENE: name}}}));
        let mut case = Self {
            name,
            rng: Rng::with_seed(seed),
            world: Vec::new(),
            spec,
            new_disks: Vec::new(),
            limits: Vec::new(),
        };
        (0..HOSTS).for_each(|host| case.add_host(host));
        case.add_rules();
        case.add_priorities();
        case.add_disks();
        case.add_limits();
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

    fn instance(&mut self) -> &mut Value {
        &mut self.spec["kubevirt"]["virtualMachineTemplate"]["spec"]["template"]["spec"]
    }

    /// Not beside a spread constraint, since one probe's victims would change the counts for the next.
    fn add_priorities(&mut self) {
        if !self.spec["placement"]["topologySpreadConstraints"].is_null() || !self.one_in(3) {
            return;
        }
        let class = |rank: i32| format!("{}-rank{rank}", self.name);
        let classes: Vec<_> = (0..3).map(|rank| priority_class(&class(rank), rank * 10 - 10)).collect();
        let own = merged(
            priority_class(&class(9), self.pick(&[0, 10, 20])),
            json!({"preemptionPolicy": self.one_in(4).then_some("Never")}),
        );
        if !self.one_in(4) {
            self.instance()["priorityClassName"] = own.name().into();
        }
        self.world.extend(classes.iter().cloned().chain([own]));
        for host in (0..HOSTS).map(|number| self.host(number)).collect::<Vec<_>>() {
            let class = classes[self.rng.usize(..classes.len())].name();
            self.world.push(merged(
                load(&format!("{host}-ranked"), &host, "13Gi"),
                json!({"spec": {"priorityClassName": class}}),
            ));
        }
    }

    /// Each amount is just enough for a launcher with no GPU, or just too little.
    fn add_limits(&mut self) {
        let compute: u64 = 4372 << 20;
        let short = self.pick(&[0, 0, 1]);
        let lines = [
            json!({"requests.memory": compute + 35_000_000 - short}),
            json!({"limits.memory": 2 * compute + 60_000_000 - short}),
            json!({"cpu": format!("{}m", 205 - short), "limits.cpu": "3"}),
            json!({"limits.cpu": format!("{}m", 2015 - short)}),
            json!({"pods": 1 - short, "requests.example.com/gpu": 0}),
            json!({"limits.ephemeral-storage": "1Gi"}),
        ];
        if self.one_in(4) {
            let scopes = self.one_in(4).then(|| [self.pick(&["NotTerminating", "Terminating"])]);
            let hard = &lines[self.rng.usize(..if scopes.is_some() { 4 } else { lines.len() })];
            self.limits.push(merged(quota(hard.clone()), json!({"spec": {"scopes": scopes}})));
        }
        let ranges = [
            json!({"type": "Container", "default": {"memory": (compute - short).to_string()}}),
            json!({"type": "Container", "max": {"cpu": format!("{}m", 200 - short)}}),
            json!({"type": "Container", "min": {"cpu": format!("{}m", 5 + short)}}),
            json!({"type": "Container", "maxLimitRequestRatio": {"memory": "2"}}),
            json!({"type": "Pod", "min": {"memory": (compute + 35_000_000 + short).to_string()}}),
        ];
        if self.one_in(6) {
            let range = &ranges[self.rng.usize(..ranges.len())];
            self.limits.push(object("v1", "LimitRange", "tenant", json!({"spec": {"limits": [range]}})));
        }
    }

    fn add_capacities(&mut self) {
        let name = self.name.clone();
        let driver = format!("{name}.example.com");
        let spec = json!({"storageCapacity": !self.one_in(5), "attachRequired": false});
        self.world.push(object("storage.k8s.io/v1", "CSIDriver", &driver, json!({"spec": spec})));
        self.world.push(late_class(&name, json!({"provisioner": driver})));
        for number in 0..self.rng.usize(1..4) {
            let labels =
                if self.one_in(2) { json!({ZONE: self.pick(&ZONES)}) } else { json!({HOSTNAME: self.host(number)}) };
            let room = json!({
                "storageClassName": name,
                "nodeTopology": {"matchLabels": labels},
                "capacity": self.pick(&["9Gi", "10Gi", "100Gi"]),
                "maximumVolumeSize": self.one_in(4).then_some("9Gi"),
            });
            self.world.push(object("storage.k8s.io/v1", "CSIStorageCapacity", &format!("{name}-{number}"), room));
        }
        self.new_disks.push((name, "10Gi"));
    }

    fn add_disks(&mut self) {
        let name = self.name.clone();
        let mut disks = Vec::new();
        match self.rng.u8(..10) {
            kind @ (0 | 1 | 5) => {
                let reach = if kind == 1 { Value::Null } else { self.terms() };
                let mode = self.pick(&["ReadWriteMany", "ReadOnlyMany", "ReadWriteOnce"]);
                let [mut volume, claim] = bound_claim("default", &name, mode, reach);
                if kind == 1 {
                    let key = self.pick(&[ZONE, "failure-domain.beta.kubernetes.io/zone"]);
                    volume["metadata"]["labels"] = json!({key: self.pick(&["a", "a__b", "b____c"])});
                }
                self.world.extend([volume, claim]);
                let sources = [
                    json!({"ephemeral": {"persistentVolumeClaim": {"claimName": name}}}),
                    json!({"dataVolume": {"name": name}}),
                    json!({"persistentVolumeClaim": {"claimName": name, "readOnly": true}}),
                ];
                match sources.get(self.rng.usize(..4)) {
                    Some(source) => {
                        let scratch = json!({"name": "scratch", "emptyDisk": {"capacity": "9Ti"}});
                        self.instance()["volumes"] = json!([merged(json!({"name": "old"}), source.clone()), scratch]);
                    }
                    None => disks.push(json!({"name": "old", "claimName": name})),
                }
            }
            6 | 7 => {
                self.add_capacities();
                disks.push(json!({"name": "new0", "size": "10Gi", "storageClassName": name}));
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
        let own = claims.map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
        let root = json!({"name": "root", "containerDisk": {"image": self.spec["image"]}});
        let passed = self.spec.list("/kubevirt/virtualMachineTemplate/spec/template/spec/volumes").to_vec();
        let volumes: Vec<_> = own.chain([root]).chain(passed).collect();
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
        let instance = launcher::instance(&vm, None);
        let pod = launcher::with_limits(launcher::pod(&instance, "probe"), &instance, self.limits.iter());
        let mut pod = merged(pod, json!({"metadata": {"ownerReferences": null}}));
        for amounts in ["requests", "limits"] {
            pod["spec"]["containers"][0]["resources"][amounts][format!("example.com/probe{host}")] = "1".into();
        }
        objects.push(pod);
        objects
    }

    /// Whether the API server would take a launcher under the case's limits, and those as it has stored them.
    async fn admission(&self, api: &Api) -> Result<(bool, Vec<Value>)> {
        let mut stored = Vec::new();
        if self.limits.is_empty() {
            return Ok((true, stored));
        }
        let inside = |object: &Value| merged(object.clone(), json!({"metadata": {"namespace": self.name}}));
        api.create(&namespace(&self.name)).await?;
        api.create(&inside(&object("v1", "ServiceAccount", "default", json!({})))).await?;
        for limit in &self.limits {
            let bound = async || {
                let object = api.apply(&inside(limit)).await?;
                ensure!(object["kind"] == "LimitRange" || object["status"]["used"].is_object(), "it has no status yet");
                Ok(merged(object, json!({"metadata": {"namespace": "default", "managedFields": null}})))
            };
            stored.push(eventually("a quota to bind", PATIENCE, bound).await?);
        }
        let pod = inside(&self.probe(0).pop().unwrap());
        let answer = async || match api.dry_run(&pod).await.map_err(|error| format!("{error:#}")) {
            Err(why) if why.contains("status unknown") || why.contains("service account") => bail!(why),
            answer => Ok(answer.is_ok()),
        };
        // Admission reads the limits from a cache, which has them a moment after the server does.
        tokio::time::sleep(Duration::from_secs(2)).await;
        Ok((eventually("an answer", PATIENCE, answer).await?, stored))
    }

    async fn berths_answer(&self, dir: &std::path::Path, limits: Vec<Value>) -> Result<Vec<Value>> {
        let demand = cluster("oak", json!({})).into_iter().chain(pool("oak", "web", 1, self.spec.clone()));
        let file = dir.join(format!("{}.json", self.name));
        std::fs::write(
            &file,
            json!({"apiVersion": "v1", "kind": "List", "items": demand.chain(self.world.clone()).chain(limits).collect::<Vec<_>>()})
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
                // Admission learns of a PriorityClass a moment after it is stored.
                eventually("an object to be admitted", PATIENCE, async || scene.api.create(object).await).await?;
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

    let admissions: Vec<_> = futures::stream::iter(&cases).map(|case| case.admission(&scene.api)).buffered(100).try_collect().await?;
    let mut verdicts = Vec::new();
    let mut refused = Vec::new();
    for (case, (is_admitted, limits)) in cases.iter().zip(admissions) {
        verdicts.extend(case.berths_answer(&scene.dir, limits).await?);
        refused.extend((0..HOSTS).filter(|_| !is_admitted).map(|host| case.host(host)));
    }
    assert!((30..200).contains(&refused.len()), "admission refuses {} probes", refused.len());
    let eligible = verdicts.iter().filter(|verdict| verdict["eligible"] == true).count();
    assert!(
        verdicts.len() == cases.len() * HOSTS && (150..700).contains(&eligible),
        "{eligible} of {} hosts are eligible",
        verdicts.len()
    );
    let disagreements = async || {
        let pods = scene.api.list("Pod", "default", "probe").await?;
        let schedulers_answer = |host: &str| {
            let pod = pods.iter().find(|pod| pod.label("probe") == host)?;
            if pod.text("/spec/nodeName") == host || pod.text("/status/nominatedNodeName") == host {
                Some(!refused.iter().any(|other| other == host))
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
