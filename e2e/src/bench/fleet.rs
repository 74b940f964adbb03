//! The benchmark's Clusters. Where Cluster API does not run, this does the little of its work that Berth waits for.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::{meter::Meter, sites::Site};
use crate::{
    Api, Settings, eventually,
    manifests::{Object, merged},
    objects::*,
    real::pki::Pair,
};

pub(super) const NAMESPACE: &str = "bench";
const PATIENCE: Duration = Duration::from_secs(1800);
/// Machines are made at most this often, and only while fewer than `BACKLOG` lack their VM.
const INTERVAL: Duration = Duration::from_millis(100);
const BACKLOG: usize = 100;
/// Where there are sites, one Cluster in this many is on them all, so that they are planned as one region. The others
/// are on one each.
const SPANNING: usize = 10;
/// The waits of this many machines are reported, the last of a stream.
const TIMED: usize = 200;

pub(super) struct Fleet {
    api: Api,
    /// Each pool's Cluster and name.
    pools: Vec<(String, String)>,
    machine: Value,
    runs_cluster_api: bool,
    /// The real kubeadm provider makes each machine's bootstrap data, and its guest joins a cluster.
    uses_kubeadm: bool,
}

impl Fleet {
    /// Makes Clusters that have no pools yet.
    pub(super) async fn found(api: Api, settings: &Settings, sites: &[Site], clusters: usize) -> Result<Self> {
        let (backend, machine) = match settings.has_kubevirt {
            true => ("KubeVirt", machine_spec(json!({}))),
            false => ("VMOperator", vsphere_machine(json!({}))),
        };
        let mut fleet = Self {
            api,
            pools: Vec::new(),
            machine,
            runs_cluster_api: settings.runs_cluster_api,
            uses_kubeadm: settings.runs_cluster_api && settings.has_guests,
        };
        // As in the measurement of CAPV, a VM is ready in one write.
        fleet.api.create(&merged(namespace(NAMESPACE), annotated("lab.example.com/waits", "none"))).await?;
        for object in THREE_ZONES
            .map(|(name, _)| zone(name, None))
            .into_iter()
            .chain([vm_class()])
            .filter(|_| settings.has_vm_operator)
        {
            fleet.apply(object).await?;
        }
        for (number, name) in (0..clusters).map(|number| (number, format!("c{number}"))) {
            let [bootstrap, control_plane, mut infrastructure, cluster] = cluster(&name, json!({"backend": backend}));
            let mut zones = Vec::new();
            let own = sites.iter().enumerate().filter(|(at, _)| number % SPANNING == 0 || number % sites.len() == *at);
            for (_, site) in own {
                let (zone, secret) = site.admit(&name).await?;
                zones.push(merged(zone, json!({"controlPlane": zones.is_empty()})));
                fleet.apply(secret).await?;
                infrastructure["spec"]["zones"] = json!(zones);
            }
            let cluster = fleet.apply(cluster).await?;
            if !fleet.runs_cluster_api {
                infrastructure["metadata"]["ownerReferences"] = cluster.as_owner();
                let initialization = json!({"infrastructureProvisioned": true, "controlPlaneInitialized": true});
                fleet.api.patch_status("Cluster", &cluster.key(), json!({"initialization": initialization})).await?;
            }
            for object in [bootstrap, control_plane, infrastructure] {
                fleet.apply(object).await?;
            }
            if fleet.uses_kubeadm {
                fleet.prepare_kubeadm(&name).await?;
            }
            fleet.pools.extend(["a", "b", "c"].map(|pool| (name.clone(), format!("{name}-{pool}"))));
        }
        fleet.await_ready("BerthCluster", clusters).await.map(|()| fleet)
    }

    async fn prepare_kubeadm(&self, cluster: &str) -> Result<()> {
        let labels = json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": cluster}}});
        self.apply(merged(secret(&format!("{cluster}-ca"), Pair::authority()?.secret_data()), labels)).await?;
        let join = json!({"joinConfiguration": {"nodeRegistration": {"name": "{{ ds.meta_data.hostname }}"}}});
        let spec = json!({"spec": {"template": {"spec": join}}});
        self.apply(object("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfigTemplate", "worker", spec))
            .await
            .map(drop)
    }

    async fn apply(&self, object: Value) -> Result<Value> {
        self.api.apply(&merged(object, json!({"metadata": {"namespace": NAMESPACE}}))).await
    }

    async fn await_ready(&self, kind: &str, count: usize) -> Result<()> {
        let attempt = async || {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let ready = self.api.list(kind, NAMESPACE, "").await?.iter().filter(|object| object.is("Ready")).count();
            ensure!(ready == count, "{ready} of {count} are ready");
            Ok(())
        };
        eventually(kind, PATIENCE, attempt).await
    }

    /// Creates every pool at once, and returns when all machines are ready. Returns how long the last that it
    /// has made itself waited for their VMs.
    pub(super) async fn grow(&self, total: usize, meter: &mut Meter) -> Result<Vec<Duration>> {
        meter.requests.clear();
        for (at, (cluster, name)) in self.pools.iter().enumerate() {
            let replicas = (total - at).div_ceil(self.pools.len());
            let [template, mut deployment] = pool(cluster, name, replicas as u32, self.machine.clone());
            if self.uses_kubeadm {
                let config = json!({"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfigTemplate", "name": "worker"});
                deployment["spec"]["template"]["spec"]["bootstrap"] = json!({"configRef": config});
            }
            let selector = json!({"matchLabels": {"cluster.x-k8s.io/deployment-name": name}});
            self.apply(template).await?;
            self.apply(if self.runs_cluster_api {
                deployment
            } else {
                merged(deployment, json!({"spec": {"selector": selector}}))
            })
            .await?;
        }
        let mut await_vms = async |count: usize| {
            let has_them = async || {
                meter.catch_up().ok().filter(|_| meter.created_vms().count() >= count).context("too few exist")
            };
            eventually("the VMs", PATIENCE, has_them).await
        };
        let mut made_at = BTreeMap::new();
        let mut pace = tokio::time::interval(INTERVAL);
        pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        for number in (0..total).filter(|_| !self.runs_cluster_api) {
            pace.tick().await;
            if number % 20 == 0 {
                await_vms(number.saturating_sub(BACKLOG)).await?;
            }
            let machine =
                self.machine(&self.pools[number % self.pools.len()], &number.to_string(), Some("bootstrap")).await?;
            if number + TIMED >= total {
                made_at.insert(machine.name().to_owned(), Utc::now());
            }
        }
        await_vms(total).await?;
        self.await_ready("BerthMachine", total).await?;
        let timed = meter.created_vms().filter_map(|event| Some((event, made_at.get(event.text("/objectRef/name"))?)));
        timed.map(|(event, made_at)| Ok((time_of(event)? - made_at).to_std().unwrap_or_default())).collect()
    }

    async fn machine(
        &self,
        (cluster, pool): &(String, String),
        suffix: &str,
        bootstrap: Option<&str>,
    ) -> Result<Value> {
        let labels = json!({"cluster.x-k8s.io/cluster-name": cluster, "cluster.x-k8s.io/deployment-name": pool, "machine-template-hash": "1"});
        let [infrastructure, machine] = lone_machine(cluster, &format!("{pool}-{suffix}"), self.machine.clone());
        let config = json!({"apiGroup": "bootstrap.cluster.x-k8s.io", "kind": "KubeadmConfig", "name": suffix});
        let spec = json!({"bootstrap": {"dataSecretName": bootstrap, "configRef": config}});
        let machine = self.apply(merged(machine, json!({"metadata": {"labels": labels}, "spec": spec}))).await?;
        self.apply(merged(
            infrastructure,
            json!({"metadata": {"labels": labels, "ownerReferences": machine.as_owner()}}),
        ))
        .await?;
        Ok(machine)
    }

    /// How long one more machine waits for its VM once it has bootstrap data.
    pub(super) async fn add_one(&self, number: usize, meter: &mut Meter) -> Result<Duration> {
        let machine = self.machine(&self.pools[0], &format!("extra{number}"), None).await?;
        tokio::time::sleep(Duration::from_secs(10)).await;
        let given = Utc::now();
        self.api
            .patch("Machine", &machine.key(), json!({"spec": {"bootstrap": {"dataSecretName": "bootstrap"}}}))
            .await?;
        let created = async || {
            meter.catch_up()?;
            let event = meter
                .created_vms()
                .find(|event| event["objectRef"]["name"] == machine.name())
                .context("it has none")?;
            time_of(event)
        };
        Ok((eventually("its VM", PATIENCE, created).await? - given).to_std()?)
    }
}

fn time_of(event: &Value) -> Result<DateTime<Utc>> {
    Ok(DateTime::parse_from_rfc3339(event.text("/stageTimestamp"))?.to_utc())
}
