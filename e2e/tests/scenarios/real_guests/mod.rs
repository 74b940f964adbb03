//! A cluster of real guests, from the shipped template. `make e2e-guests` runs these.

mod bootstrap_data;
mod lab;
mod networks;
mod outage;
mod traces;

use std::{collections::BTreeSet, fs, path::PathBuf, time::Instant};

use anyhow::{Context, Result, ensure};
use berth_lab::{
    eventually,
    manifests::{self, Object, merged},
};
use chrono::DateTime;
use lab::RealLab;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, ends, out_of_service},
    objects::{self, ZONE},
    platform::Platform::KubeVirt,
    scene::{PATIENCE, Scene, settles},
};

const OLD_VERSION: &str = "v1.33.4";
const NEW_VERSION: &str = "v1.34.3";
const BUSYBOX: &str = "lab.example.com/busybox:v1";
const WORKERS: &str = "oak-md-0";

struct Story {
    lab: RealLab,
    scene: Scene,
    started: Instant,
    workers: usize,
    /// Of every guest that has been seen.
    namespaces: BTreeSet<PathBuf>,
}

#[tokio::test]
#[ignore = "needs root; run `make e2e-guests`"]
async fn a_cluster_forms_serves_upgrades_heals_drains_and_goes() -> Result<()> {
    let before = traces::machine_settings();
    let mut story = Story::start("e2e-guests").await?;
    story.create(&[], |_| {}).await?;
    story.is_whole("formed").await?;
    story.has_no_route_out()?;
    story.serves().await?;
    story.upgrades().await?;
    story.replaces_a_killed_guest().await?;
    story.drains_a_host().await?;
    story.runs_no_kubeadm_in_a_second_instance().await?;
    story.leaves_nothing_when_deleted().await?;
    story.create(&[], |_| {}).await?;
    story.leaves_nothing_when_ended(Signal::INT).await?;
    assert_eq!(traces::machine_settings(), before);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root; run `make e2e-guests`"]
async fn no_guest_boots_on_a_blank_disk_and_a_dead_host_holds_up_nothing() -> Result<()> {
    let mut story = Story::start("e2e-guests-faults").await?;
    story.create(&[("BERTH_PERSISTENT_ADDRESSES", "true")], bootstrap_data::keep_control_planes_disk).await?;
    story.is_whole("formed, with persistent addresses").await?;
    story.sets_up_two_interfaces_from_either_drive().await?;
    story.restarts_its_control_plane_without_the_keys().await?;
    story.joins_with_an_address_from_a_pool().await?;
    story.replaces_a_killed_guest().await?;
    story.replaces_a_guest_whose_instance_is_deleted().await?;
    story.outlives_a_dead_host().await?;
    story.keeps_its_data_through_a_racks_outage().await?;
    story.keeps_its_node_and_data_through_a_stop().await?;
    story.leaves_nothing_when_ended(Signal::KILL).await
}

impl Story {
    async fn start(name: &str) -> Result<Self> {
        let started = Instant::now();
        let lab = RealLab::start(name).await?;
        let scene = Scene::at("oak", lab.dir.clone(), None).await?;
        Ok(Self { lab, scene, started, workers: 1, namespaces: BTreeSet::new() })
    }

    fn tell(&self, news: &str) {
        let lab = self.lab.dir.file_name().unwrap().display();
        println!("{lab:<17} {:>4}s  {news}", self.started.elapsed().as_secs());
    }

    fn control_planes() -> usize {
        std::env::var("CONTROL_PLANES").ok().and_then(|count| count.parse().ok()).unwrap_or(1)
    }

    async fn create(&self, variables: &[(&str, &str)], edit: fn(&mut Value)) -> Result<()> {
        let args = format!(
            "generate cluster oak -n oak -i berth:v{} --kubernetes-version={OLD_VERSION} --worker-machine-count=1 \
             --control-plane-machine-count={}",
            env!("CARGO_PKG_VERSION"),
            Self::control_planes(),
        );
        let variables = [variables, &[("BERTH_NODE_IMAGE", "lab.example.com/node")]].concat();
        let text = self.scene.clusterctl(&args.split(' ').collect::<Vec<_>>(), &variables).await?;
        let mut objects = manifests::parse(&text)?;
        objects.iter_mut().for_each(edit);
        self.scene.apply(objects).await
    }

    async fn worker(&self) -> Result<Value> {
        self.scene.of_pool(INSTANCE, WORKERS).await?.pop().context("there is no worker")
    }

    /// Waits until every Machine is available, with a Node that says where it runs.
    async fn is_whole(&mut self, news: &str) -> Result<()> {
        let scene = &self.scene;
        let count = Self::control_planes() + self.workers;
        scene.available(count).await?;
        let kubeconfig = scene.clusterctl(&["get", "kubeconfig", "oak", "-n", "oak"], &[]).await?;
        fs::write(self.lab.dir.join("oak.kubeconfig"), kubeconfig)?;
        let check = async || {
            let nodes = self.lab.kubectl(&["get", "nodes", "--show-managed-fields"]).await?.list("/items").to_vec();
            ensure!(nodes.len() == count, "there are {} Nodes", nodes.len());
            for node in &nodes {
                let instance = scene.get(INSTANCE, node.name()).await?;
                let machine = scene.get("Machine", node.name()).await?;
                let host = scene.api.get("Node", instance.text("/status/nodeName")).await?;
                let found =
                    [node.text("/spec/providerID"), node.label(ZONE), node.label("berth.cluster.x-k8s.io/host")];
                ensure!(
                    found == [&format!("kubevirt://{}", node.name()), host.label(ZONE), host.name()],
                    "found {found:?}"
                );
                ensure!(node.is("Ready") && node["status"]["nodeInfo"]["kubeletVersion"] == machine["spec"]["version"]);
            }
            Ok(nodes)
        };
        let nodes = eventually("the Nodes", PATIENCE, check).await?;
        for node in &nodes {
            self.namespaces.extend(traces::namespaces(self.lab.guest_pid("oak", node.name())?));
        }
        let waits = nodes.iter().map(seconds_without_provider_id).collect::<Result<Vec<_>>>()?;
        self.tell(&format!("{news}; seconds from each Node's registration to its providerID: {waits:?}"));
        Ok(())
    }

    fn has_no_route_out(&self) -> Result<()> {
        let lab = self.lab.pid().to_string();
        let routes = fs::read_to_string(format!("/proc/{lab}/net/route"))?;
        // The kernel writes addresses backwards, so these are in 10.0.0.0/8.
        let is_inward = |route: &str| matches!(route.split('\t').collect::<Vec<_>>()[..], ["pods" | "storage", to, ..] if to.ends_with("0A"));
        assert!(routes.lines().skip(1).all(is_inward), "{routes}");
        Ok(())
    }

    /// A Pod on the worker asks, by a Service's name, one on the control plane.
    async fn serves(&self) -> Result<()> {
        let run = async |name: &str, node: Value, script: &str| {
            let spec = json!({"spec": {"nodeName": node["metadata"]["name"], "terminationGracePeriodSeconds": 0}});
            let flags = [format!("--image={BUSYBOX}"), format!("--overrides={spec}")];
            self.lab
                .kubectl(&["run", name, &flags[0], &flags[1], "--restart=Never", "--command", "--", "sh", "-c", script])
                .await
        };
        let control_plane =
            self.scene.api.list(INSTANCE, "oak", "cluster.x-k8s.io/role=control-plane").await?.remove(0);
        run("server", control_plane, "echo moored >/dev/shm/index.html && httpd -f -p 8080 -h /dev/shm").await?;
        self.lab.kubectl(&["expose", "pod", "server", "--port=80", "--target-port=8080"]).await?;
        let ask = "until wget -q -O - http://server.default.svc.workload.local | grep moored; do sleep 1; done";
        run("client", self.worker().await?, ask).await?;
        let phase = async || Ok(self.lab.kubectl(&["get", "pod", "client"]).await?["status"]["phase"].take());
        settles("the client's answer", "Succeeded", phase).await?;
        self.tell("a Pod on the worker reached a Service");
        Ok(())
    }

    /// Makes a pool of one machine, which joins by the KubeadmConfigTemplate `joining`.
    async fn add_worker(&mut self, pool: &str, joining: &str, spec: Value) -> Result<()> {
        let [template, deployment] = objects::pool("oak", pool, 1, spec);
        let mut bootstrap =
            self.scene.get("MachineDeployment", WORKERS).await?["spec"]["template"]["spec"]["bootstrap"].take();
        bootstrap["configRef"]["name"] = joining.into();
        let mut deployment = merged(deployment, json!({"spec": {"template": {"spec": {"version": OLD_VERSION}}}}));
        deployment["spec"]["template"]["spec"]["bootstrap"] = bootstrap;
        self.workers += 1;
        self.scene.apply([template, deployment]).await
    }

    async fn upgrades(&mut self) -> Result<()> {
        let old = self.scene.names("Machine").await?;
        let (control_planes, workers): (Vec<_>, Vec<_>) = old.into_iter().partition(|name| !name.starts_with(WORKERS));
        let version = json!({"spec": {"version": NEW_VERSION}});
        self.scene.api.patch("KubeadmControlPlane", "oak/oak-control-plane", version.clone()).await?;
        for left in (0..control_planes.len()).rev() {
            let count = async || {
                Ok(self.scene.names("Machine").await?.iter().filter(|name| control_planes.contains(name)).count()
                    <= left)
            };
            settles("an old control-plane Machine to go", true, count).await?;
        }
        self.is_whole("upgraded the control plane").await?;
        self.scene.edit_pool(WORKERS, json!({"template": version})).await?;
        self.scene.are_gone(&workers).await?;
        self.is_whole("upgraded the worker").await?;
        assert!(self.scene.all("Machine").await?.iter().all(|machine| machine["spec"]["version"] == NEW_VERSION));
        Ok(())
    }

    /// A worker made meanwhile gets a host to itself, so that what later strikes that host spares the control plane.
    async fn cordon_control_planes(&self, is_closed: bool) -> Result<()> {
        for instance in self.scene.api.list(INSTANCE, "oak", "cluster.x-k8s.io/role=control-plane").await? {
            let cordon = json!({"spec": {"unschedulable": is_closed}});
            self.scene.api.patch("Node", instance.text("/status/nodeName"), cordon).await?;
        }
        Ok(())
    }

    async fn replaces_a_killed_guest(&mut self) -> Result<()> {
        self.cordon_control_planes(true).await?;
        let victim = self.worker().await?.name().to_owned();
        self.lab.kill_guest("oak", &victim)?;
        self.scene.are_gone(&[victim]).await?;
        self.is_whole("replaced a killed guest").await
    }

    async fn replaces_a_guest_whose_instance_is_deleted(&mut self) -> Result<()> {
        let victim = self.worker().await?;
        self.scene.api.delete(INSTANCE, &victim.key()).await?;
        self.scene.are_gone(&[victim.name().into()]).await?;
        let log =
            fs::read_to_string(self.lab.dir.join(format!("logs/vm.oak.{}/cloud-init-output.log", victim.name())))?;
        assert_eq!(log.matches("This node has joined the cluster").count(), 1);
        self.is_whole("replaced a guest whose instance was deleted").await
    }

    async fn outlives_a_dead_host(&mut self) -> Result<()> {
        self.cordon_control_planes(false).await?;
        let scene = &self.scene;
        let victim = self.worker().await?;
        let sooner = json!([{"type": "Ready", "status": "Unknown", "timeoutSeconds": 5}]);
        for check in
            scene.all("MachineHealthCheck").await?.iter().filter(|check| !check.name().ends_with("control-plane"))
        {
            scene
                .api
                .patch(
                    "MachineHealthCheck",
                    &check.key(),
                    json!({"spec": {"checks": {"unhealthyNodeConditions": sooner}}}),
                )
                .await?;
        }
        let host = victim.text("/status/nodeName");
        scene.set_node_ready(host, "Unknown").await?;
        scene.are_gone(&[victim.name().into()]).await?;
        assert!(scene.get("VirtualMachine", victim.name()).await?.is_deleting());
        self.is_whole("replaced the worker of a dead host").await?;
        self.scene.api.patch("Node", host, json!({"spec": out_of_service()})).await?;
        let vms = async || Ok(self.scene.names("VirtualMachine").await?.len());
        settles("its VM to go", Self::control_planes() + 1, vms).await
    }

    /// Both workers are on the one host, with a Pod each, under a budget that at first allows no eviction.
    async fn drains_a_host(&mut self) -> Result<()> {
        let host = self.worker().await?.text("/status/nodeName").to_owned();
        self.cordon_all_but(Some(&host)).await?;
        self.workers = 2;
        self.scene.edit_pool(WORKERS, json!({"replicas": 2})).await?;
        self.is_whole("added a worker on the same host").await?;
        self.cordon_all_but(None).await?;
        let scene = &self.scene;
        let lab = &self.lab;
        let old: Vec<_> = scene.of_pool(INSTANCE, WORKERS).await?.iter().map(|one| one.name().to_owned()).collect();
        let image = format!("--image={BUSYBOX}");
        let sleep = "trap exit TERM; sleep 9999 & wait";
        lab.kubectl(&["create", "deployment", "app", &image, "--replicas=2", "--", "sh", "-c", sleep]).await?;
        lab.kubectl(&["create", "poddisruptionbudget", "app", "--selector=app=app", "--min-available=2"]).await?;
        let healthy =
            async || Ok(lab.kubectl(&["get", "poddisruptionbudget", "app"]).await?["status"]["currentHealthy"].take());
        settles("both Pods", 2, healthy).await?;

        let drain = scene.start_drain_of(&host)?;
        let replace = async |until: &dyn Fn(&[Value]) -> bool| {
            settles("the drain to get on", true, async || {
                let down = scene.down(WORKERS, 2).await?;
                assert!(down <= 1, "{down} workers are down");
                Ok(until(&scene.all("BerthMachine").await?))
            })
            .await
        };
        let names_budget = |machine: &Value| machine.condition("Evacuating").text("/message").contains("budget app");
        replace(&|machines| machines.iter().any(names_budget)).await?;
        lab.kubectl(&["patch", "poddisruptionbudget", "app", r#"--patch={"spec":{"minAvailable":1}}"#]).await?;
        replace(&|machines| machines.iter().all(|machine| old.iter().all(|name| name != machine.name()))).await?;
        ends(drain).await?;
        self.is_whole("drained a host with both workers, one at a time").await?;
        assert!(self.scene.all(INSTANCE).await?.iter().all(|instance| instance["status"]["nodeName"] != host));
        Ok(())
    }

    async fn cordon_all_but(&self, open: Option<&str>) -> Result<()> {
        for host in self.scene.api.list("Node", "", "").await? {
            let is_closed = open.is_some_and(|open| open != host.name());
            self.scene.api.patch("Node", host.name(), json!({"spec": {"unschedulable": is_closed}})).await?;
        }
        Ok(())
    }

    async fn leaves_nothing_when_deleted(&mut self) -> Result<()> {
        let scene = &self.scene;
        let lab = self.lab.pid();
        let own = traces::interfaces(&lab.to_string()).into_iter().filter(|name| !name.starts_with("guest"));
        let own: Vec<_> = own.collect();
        scene.retire("oak").await?;
        for kind in ["Cluster", "Secret"] {
            scene.has_none(kind).await?;
        }
        KubeVirt.leaves_nothing(scene).await?;
        assert_eq!(traces::processes_in(&self.namespaces, lab)?, [""; 0]);
        assert_eq!(traces::cgroups(lab), [] as [PathBuf; 0]);
        assert_eq!(traces::interfaces(&lab.to_string()), own);
        let disks = self.lab.dir.canonicalize()?.join("disks");
        assert_eq!(traces::mounts(&lab.to_string(), &self.lab.dir.canonicalize()?)?, [disks.as_path()]);
        assert_eq!(fs::read_dir(format!("/proc/{lab}/root{}", disks.display()))?.count(), 0);
        self.tell("deleted the cluster");
        Ok(())
    }

    /// Ends the lab as soon as a control plane's guest runs etcd.
    async fn leaves_nothing_when_ended(&mut self, signal: Signal) -> Result<()> {
        let runs_etcd = async || {
            let guest =
                self.lab.guest_pid("oak", self.scene.all(INSTANCE).await?.first().context("there is no VM")?.name())?;
            let namespaces = traces::namespaces(guest);
            ensure!(
                traces::processes_in(&namespaces, self.lab.pid())?.iter().any(|line| line.starts_with("etcd")),
                "it runs no etcd"
            );
            Ok(namespaces)
        };
        let guest = eventually("a guest", PATIENCE, runs_etcd).await?;
        let lab = self.lab.pid();
        let namespaces = &guest | &traces::namespaces(lab);
        assert!(!traces::cgroups(lab).is_empty());
        self.lab.end(signal)?;
        settles("every process to end", [""; 0], async || traces::processes_in(&namespaces, lab)).await?;
        assert_eq!(traces::cgroups(lab), [] as [PathBuf; 0]);
        assert_eq!(traces::mounts("self", &self.lab.dir.canonicalize()?)?, [] as [PathBuf; 0]);
        self.tell("ended the lab while a guest ran");
        Ok(())
    }
}

/// By the API server's record of Berth's last write to the Node.
fn seconds_without_provider_id(node: &Value) -> Result<i64> {
    let written = node.list("/metadata/managedFields").iter().find(|entry| entry["manager"] == "berth");
    let written = DateTime::parse_from_rfc3339(written.context("Berth has not written to the Node")?.text("/time"))?;
    Ok((written - DateTime::parse_from_rfc3339(node.text("/metadata/creationTimestamp"))?).num_seconds())
}
