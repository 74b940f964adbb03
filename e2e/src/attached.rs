//! The lab in a cluster that has kubelets: the providers run there as Pods, and only KubeVirt and its hosts are simulated.

use std::{fs, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    Api, Settings, demo,
    folder::claim_folder,
    lab::{first_failure, install_kubevirt},
    manifests::Object,
    objects::{annotated, object},
    real::{clusterctl, kubernetes, programs::Programs, provider_pods},
    simulated::{self, REAL},
};

/// As often as a kubelet renews its Node's Lease.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// The stand-ins in another cluster. Dropping it ends them, and removes nothing from that cluster.
pub struct Attached {
    tasks: JoinSet<Result<()>>,
    _lock: fs::File,
}

impl Attached {
    /// The cluster's API server must share this process's loopback, where the stand-ins serve their webhooks.
    pub async fn start(settings: &Settings, dir: &Path, kubeconfig: &Path, progress: fn(&str)) -> Result<Self> {
        let settings = &Settings { has_vm_operator: false, has_guests: false, ..settings.clone() };
        let release = settings.release.as_ref().context("LAB_RELEASE is not set; run `make e2e-kind`")?;
        let (dir, _lock) = claim_folder(dir)?;
        fs::create_dir(dir.join("pki"))?;
        fs::copy(kubeconfig, dir.join("pki/admin.kubeconfig"))?;
        fs::copy(kubeconfig, dir.join("kubeconfig"))?;
        let programs = Arc::new(Programs::new(dir, settings));
        let api = Api::open(kubeconfig).await?;

        progress("Installing Cluster API and Berth with clusterctl");
        kubernetes::install(&api, &simulated::crds(settings)?).await?;
        install_kubevirt(&api).await?;
        // A Pod on a simulated host would be said to run, and would not.
        let on_real_nodes = annotated("scheduler.alpha.kubernetes.io/node-selector", format!("{REAL}=true"));
        api.create(&object("v1", "Namespace", "berth-system", on_real_nodes)).await?;
        let [core, bootstrap, control_plane] =
            ["core", "bootstrap", "control-plane"].map(|provider| provider_pods::components(&programs, provider));
        let components = [core?, bootstrap?, control_plane?];
        clusterctl::init(settings, &programs.dir, release, components, &["--wait-providers"]).await?;

        progress("Attaching KubeVirt's stand-in and its hosts");
        let mut tasks = JoinSet::new();
        simulated::start(&mut tasks, api.clone(), programs, None, None, settings).await?;
        let hosts = demo::hosts()?;
        for host in &hosts {
            api.create(&simulated::as_host(host)?).await?;
        }
        tasks.spawn(send_heartbeats(api, hosts));
        Ok(Self { tasks, _lock })
    }

    /// Returns only if a stand-in fails.
    pub async fn failure(&mut self) -> anyhow::Error {
        first_failure(&mut self.tasks).await
    }
}

/// The cluster's own controller manager takes a Node without them for dead.
async fn send_heartbeats(api: Api, hosts: Vec<Value>) -> Result<()> {
    loop {
        for host in &hosts {
            let spec = json!({"holderIdentity": host.name(), "renewTime": MicroTime(Timestamp::now())});
            let lease = json!({"metadata": {"namespace": "kube-node-lease"}, "spec": spec});
            // One that is missed is made up for by the next.
            let _ = api.apply(&object("coordination.k8s.io/v1", "Lease", host.name(), lease)).await;
        }
        tokio::time::sleep(HEARTBEAT).await;
    }
}
