//! The story, and what must be true after each of its steps.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use berth_lab::{
    Manager,
    manifests::{Object, merged},
    proxy::Proxy,
};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    Stage,
    saboteur::{Trouble, Troublemaker},
};
use crate::{
    actions::ends,
    objects::*,
    platform::Platform,
    scene::{Scene, settles},
    tenants::credentials,
};

/// A manager, and the proxy between it and the management cluster.
struct Victim {
    manager: Arc<Manager>,
    maker: Arc<Troublemaker>,
    _proxy: Proxy,
}

struct Story<'a> {
    scene: &'a Scene,
    /// Where the zone `west` is, unless that is beside `east`.
    far: Option<Scene>,
    platform: Platform,
    trouble: Trouble,
    victims: Vec<Victim>,
    /// The uid of the VM of every machine that has been seen to run.
    ran: Mutex<BTreeMap<String, String>>,
}

async fn victim(scene: &Scene, name: &str, trouble: Trouble) -> Result<Victim> {
    let maker = Arc::new(Troublemaker::new(trouble));
    let mut own = scene.kubeconfig()?;
    own["users"][0]["user"]["token"] = scene.api.token("berth-system/berth-manager").await?.into();
    let proxy = Proxy::start(&own, maker.clone()).await?;
    let args = [&format!("--namespace={}", scene.id), "--log-level=trace"].map(String::from);
    let manager = Arc::new(scene.lab().start_manager(&format!("{}-{name}", scene.id), &args, &proxy.url).await?);
    maker.manager.get_or_init(|| Arc::downgrade(&manager));
    Ok(Victim { manager, maker, _proxy: proxy })
}

pub(super) async fn tell(scene: &Scene, stage: Stage, trouble: Trouble) -> Result<()> {
    let mut victims = vec![victim(scene, "a", trouble).await?];
    if trouble == Trouble::Freeze {
        victims.push(victim(scene, "b", trouble).await?);
    }
    let guests: Value = serde_json::from_slice(&std::fs::read(scene.dir.join("guest.kubeconfig"))?)?;
    let guests = Proxy::start(&guests, victims[0].maker.clone()).await?;
    let labels = json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": scene.id}}});
    if trouble != Trouble::Freeze {
        let kubeconfig = secret(&format!("{}-kubeconfig", scene.id), json!({"value": guests.kubeconfig().to_string()}));
        scene.apply([merged(kubeconfig, labels)]).await?;
    }
    let (platform, far) = match stage {
        Stage::OneSite(platform) => (platform, None),
        Stage::TwoSites => (Platform::KubeVirt, Some(scene.on_site("dc2").await?)),
    };
    let mut _link = None;
    if let Some(far) = &far {
        let mut kubeconfig = credentials(far, "tenant", true).await?;
        if trouble != Trouble::Freeze {
            kubeconfig = _link.insert(Proxy::start(&kubeconfig, victims[0].maker.clone()).await?).kubeconfig();
        }
        scene.apply([secret("dc2", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
    }
    let story = Story { scene, far, platform, trouble, victims, ran: Mutex::default() };
    story.run().await?;
    story.had_its_faults()?;
    story.logged_no_secret()
}

impl Story<'_> {
    fn sites(&self) -> impl Iterator<Item = &Scene> {
        [self.scene].into_iter().chain(&self.far)
    }

    fn site_of(&self, zone: &str) -> &Scene {
        self.far.as_ref().filter(|_| zone == "west").unwrap_or(self.scene)
    }

    /// The uid of each VM, by name.
    async fn vms(&self) -> Result<BTreeMap<String, String>> {
        let mut vms = BTreeMap::new();
        for site in self.sites() {
            for (name, uid) in self.platform.vms(site).await? {
                ensure!(!vms.contains_key(&name), "VM {name} is on both sites");
                vms.insert(name, uid);
            }
        }
        Ok(vms)
    }
    async fn run(&self) -> Result<()> {
        let scene = self.scene;
        let platform = self.platform;
        let has_hosts = platform == Platform::KubeVirt;
        // On a drain, `web` migrates, `db` restarts and `gpu` is replaced.
        let (web, gpu) = if has_hosts { (root_disk(), gpu_machine()) } else { (json!({}), json!({})) };
        let db = json!({"rootDisk": {"size": "20Gi"}, "disks": [{"name": "data", "size": "20Gi"}]});
        let mut spec = platform.cluster(persistent_addresses());
        match &self.far {
            None => platform.furnish(scene, &["east", "west"]).await?,
            Some(far) => {
                platform.furnish(scene, &["east"]).await?;
                platform.furnish(far, &["west"]).await?;
                let west = merged(zone_on("west", "dc2", &far.id), json!({"controlPlane": false}));
                spec["zones"] = json!([{"name": "east"}, west]);
            }
        }
        self.step("create", 4, async {
            for (name, replicas, changes) in [("web", 1, web), ("db", 1, db), ("gpu", 2, merged(gpu, spread()))] {
                scene.apply(pool(&scene.id, name, replicas, platform.machine(scene, changes))).await?;
            }
            scene.cluster(spec).await
        })
        .await?;
        self.step("scale", 4, async {
            scene.edit_pool("web", json!({"replicas": 2})).await?;
            scene.edit_pool("gpu", json!({"replicas": 1})).await
        })
        .await?;
        self.step("roll", 4, scene.upgrade("db")).await?;

        if has_hosts {
            let drained = [("h1", "east"), (if self.far.is_some() { "h1" } else { "h2" }, "west")];
            self.step("drain", 4, async {
                for (host, zone) in [("h3", "east"), ("h4", "west")] {
                    self.site_of(zone).host(host, zone, 64, gpu_host(2)).await?;
                }
                for (host, zone) in drained {
                    self.site_of(zone).edit_host(host, json!({"unschedulable": true, "taints": [{"key": "kubevirt.io/drain", "effect": "NoSchedule"}]})).await?;
                }
                Ok(())
            })
            .await?;
            for (host, zone) in drained {
                ends(self.site_of(zone).start_drain(host)?).await?;
            }
        }
        self.act(scene.retire(&scene.id)).await?;
        scene.has_none("Cluster").await?;
        for site in self.sites() {
            platform.leaves_nothing(site).await?;
        }
        let secrets = scene.all("Secret").await?;
        ensure!(secrets.iter().all(|secret| secret.list("/metadata/finalizers").is_empty()), "a Secret is still held");
        Ok(())
    }

    /// Does something, with the faults that are not the proxy's around it.
    async fn act(&self, action: impl Future<Output = Result<()>>) -> Result<()> {
        if self.trouble != Trouble::Freeze {
            action.await?;
            return if self.trouble == Trouble::Restart { self.scene.lab().restart_api_server().await } else { Ok(()) };
        }
        let leader = async || {
            let leases = self.scene.api.list("Lease", "berth-system", "").await?;
            let holds =
                |victim: &Victim| leases.iter().any(|lease| lease["spec"]["holderIdentity"] == victim.manager.name());
            self.victims.iter().position(holds).context("nobody leads")
        };
        // A request that has passed the check and is not yet sent cannot be stopped, so the leader is frozen at rest.
        settles("a leader at rest", true, async || {
            let maker = &self.victims[leader().await?].maker;
            let before = maker.writes();
            tokio::time::sleep(std::time::Duration::from_secs(5)).await;
            Ok(maker.writes() == before)
        })
        .await?;
        let at = leader().await?;
        let Victim { manager, maker, .. } = &self.victims[at];
        manager.signal(Signal::STOP);
        action.await?;
        settles("the standby to lead", 1 - at, leader).await?;
        let pid = manager.pid()?;
        let writes = maker.writes();
        manager.signal(Signal::CONT);
        settles("the old leader to end", true, async || Ok(manager.pid()? != pid)).await?;
        ensure!(maker.writes() == writes, "it wrote after its lease had passed");
        Ok(())
    }

    async fn step(&self, name: &str, machines: usize, action: impl Future<Output = Result<()>>) -> Result<()> {
        self.act(action).await?;
        settles(name, [""; 0], async || self.flaws(machines).await).await?;
        for (vm, uid) in self.vms().await? {
            ensure!(
                *self.ran.lock().entry(vm.clone()).or_insert(uid.clone()) == uid,
                "{name}: VM {vm} was deleted and made again"
            );
        }
        let log = self.scene.all("Event").await?;
        ensure!(log.iter().all(|event| event["reason"] != "VMLost"), "{name}: a running VM was deleted");
        Ok(())
    }

    /// What is not as it should be once a step has ended.
    async fn flaws(&self, count: usize) -> Result<Vec<String>> {
        let scene = self.scene;
        let platform = self.platform;
        let mut flaws = Vec::new();
        let machines = scene.all("Machine").await?;
        let vms = Vec::from_iter(self.vms().await?.into_keys());
        let mut expect = |holds: bool, flaw: String| flaws.extend((!holds).then_some(flaw));
        for pool in scene.all("MachineDeployment").await? {
            let own: Vec<_> = machines
                .iter()
                .filter(|machine| machine.label("cluster.x-k8s.io/deployment-name") == pool.name())
                .collect();
            let is_done = |machine: &&Value| {
                machine.is("Available")
                    && !machine.is_deleting()
                    && machine["spec"]["version"] == pool["spec"]["template"]["spec"]["version"]
            };
            expect(
                pool["spec"]["replicas"] == own.len() && own.iter().all(is_done),
                format!("pool {} is not up to date", pool.name()),
            );
            let mut zones = String::new();
            for site in self.sites() {
                zones += &platform.zones(site, pool.name()).await?;
            }
            match pool.name() {
                "gpu" => expect(zones.matches(":1").count() == own.len(), format!("gpu is uneven: {zones}")),
                name => expect(
                    zones == format!("{}:{}", scene.zone_of(name).await?, own.len()),
                    format!("{name} is in {zones}"),
                ),
            }
        }
        expect(machines.len() == count && machines.iter().map(Object::name).eq(&vms), format!("the VMs are {vms:?}"));
        let parts = [("Secret", &["userdata"][..]), ("PersistentVolumeClaim", &["root", "data"])];
        for (site, (kind, per_vm)) in self.sites().flat_map(|site| parts.map(|part| (site, part))) {
            let vms = site.names(platform.vm_kind()).await?;
            for object in site.api.list(kind, &scene.id, "berth.cluster.x-k8s.io/machine").await? {
                let (vm, part) = object.name().rsplit_once('-').unwrap_or_default();
                expect(
                    vms.iter().any(|name| name == vm) && per_vm.contains(&part),
                    format!("{kind} {} has no VM", object.name()),
                );
            }
        }
        for machine in scene.all("BerthMachine").await? {
            let site = self.site_of(machine.text("/status/failureDomain"));
            let host = site.api.find("Node", machine.text("/status/host")).await?.unwrap_or_default();
            let is_settled = machine.is("Ready")
                && machine.condition("Evacuating").is_null()
                && host["spec"]["unschedulable"] != true;
            expect(is_settled, format!("{} has {}", machine.name(), machine["status"]));
        }
        Ok(flaws)
    }

    fn had_its_faults(&self) -> Result<()> {
        let maker = &self.victims[0].maker;
        match self.trouble {
            Trouble::Kills | Trouble::Refusals => {
                ensure!(maker.attempts.lock().len() >= 20, "too few writes: {:?}", maker.attempts)
            }
            Trouble::Expiry | Trouble::Lag(_) => {
                ensure!(maker.disturbed_watches.load(Ordering::Relaxed) > 0, "no watch was disturbed")
            }
            Trouble::Freeze | Trouble::Restart => {}
        }
        Ok(())
    }

    fn logged_no_secret(&self) -> Result<()> {
        let log = std::fs::read_to_string(self.scene.dir.join(format!("logs/{}.log", self.victims[0].manager.name())))?;
        // Every ServiceAccount's token starts the same way.
        ensure!(
            ["must-stay-secret", &BASE64_STANDARD.encode(USER_DATA), "eyJhbGci"]
                .iter()
                .all(|secret| !log.contains(secret))
        );
        Ok(())
    }
}
