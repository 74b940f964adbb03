//! Brings the lab up and takes it down.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::task::JoinSet;

use crate::{
    Api, Manager, Settings,
    manifests::{self, Object},
    real::{
        cluster_api,
        guests::Hypervisor,
        kubernetes::{self, ApiServer, Traits},
        manager,
        pki::Pair,
        programs::{Programs, free_port},
    },
    simulated,
};

/// All that a lab writes in its folder. Nothing else there is touched.
const OWN_FILES: [&str; 16] = [
    "sites",
    "disks",
    "guests",
    "clusterctl",
    "manager.address",
    "kubeconfig",
    "guest.kubeconfig",
    "manager.args",
    "manager.kubeconfig",
    "manager.pid",
    "audit.log",
    "etcd",
    "logs",
    "pki",
    ".kube",
    MARKER,
];
const MARKER: &str = ".berth-lab";

/// A running lab. Dropping it ends every process that it started.
pub struct Lab {
    /// The management cluster, which is also an infrastructure cluster.
    pub api: Api,
    /// The Berth that the lab has installed.
    pub manager: Manager,
    server: ApiServer,
    settings: Settings,
    programs: Running,
    tasks: JoinSet<Result<()>>,
}

struct Running {
    programs: Arc<Programs>,
    _lock: fs::File,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.programs.stop_all();
        // They would tell of a lab that is no longer there.
        ["kubeconfig", "manager.pid"].iter().for_each(|file| _ = fs::remove_file(self.programs.dir.join(file)));
    }
}

impl Lab {
    /// Starts a lab in `dir` with `objects` in it, usually Nodes. `progress` is told of each stage.
    pub async fn start(settings: &Settings, dir: &Path, objects: &[Value], progress: fn(&str)) -> Result<Self> {
        let (dir, _lock) = claim_folder(dir)?;
        let programs = Arc::new(Programs::new(dir, settings));
        let running = Running { programs: programs.clone(), _lock };
        let mut tasks = JoinSet::new();
        let (server, manager) = tokio::select! {
            up = bring_up(settings, &programs, &mut tasks, objects, progress) => up?,
            error = watch_over(&programs) => return Err(error),
        };
        Ok(Self { api: server.api.clone(), manager, server, settings: settings.clone(), programs: running, tasks })
    }

    /// Starts one more manager, as a Pod of this name, which reaches the API server at `url`.
    pub async fn start_manager(&self, name: &str, args: &[String], url: &str) -> Result<Manager> {
        Manager::start(self.programs.programs.clone(), &self.settings, &self.server, Some((name, url)), args).await
    }

    /// Applies the manifests of the Berth that `settings` names. Its manager runs once the present one has ended.
    pub fn install(&self, settings: &Settings) -> Result<()> {
        manager::install(&self.programs.programs, settings, &self.kubeconfig())?;
        self.manager.change_image(settings);
        Ok(())
    }

    /// Kills the management cluster's API server, and returns when it is back.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.server.restart(&self.programs.programs).await
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.programs.programs.dir.join("kubeconfig")
    }

    /// The requests that the manager's own account has been refused for lack of a right.
    pub fn refused_requests(&self) -> Result<BTreeSet<String>> {
        let log = fs::read_to_string(self.programs.programs.dir.join("audit.log"))?;
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let refused = events.filter(|event| {
            event.text("/user/username") == "system:serviceaccount:berth-system:berth-manager"
                && event["annotations"]["authorization.k8s.io/decision"] == "forbid"
        });
        Ok(refused.map(|event| format!("{} {}", event.text("/verb"), event.text("/objectRef/resource"))).collect())
    }

    /// Returns only if a part of the lab fails.
    pub async fn failure(&mut self) -> anyhow::Error {
        tokio::select! {
            error = watch_over(&self.programs.programs) => error,
            Some(ended) = self.tasks.join_next() => match ended {
                Ok(result) => result.err().unwrap_or_else(|| anyhow::anyhow!("a simulator ended")),
                Err(panic) => panic.into(),
            },
        }
    }
}

async fn watch_over(programs: &Programs) -> anyhow::Error {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if let Err(error) = programs.check() {
            return error;
        }
    }
}

/// Clears what an earlier lab left, and refuses to overwrite anything else.
fn claim_folder(dir: &Path) -> Result<(PathBuf, fs::File)> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let dir = dir.canonicalize()?;
    let existing: Vec<_> = OWN_FILES.iter().map(|file| dir.join(file)).filter(|path| path.exists()).collect();
    ensure!(
        existing.is_empty() || dir.join(MARKER).exists(),
        "{} exists and is not a lab's; choose another LAB_DIR",
        existing[0].display()
    );
    let lock = fs::File::create(dir.join(MARKER))?;
    lock.try_lock()
        .ok()
        .with_context(|| format!("a lab is running in {}; stop it, or choose another LAB_DIR", dir.display()))?;
    for path in existing.iter().filter(|path| !path.ends_with(MARKER)) {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    fs::create_dir(dir.join("logs"))?;
    Ok((dir, lock))
}

/// Holds the `kubeconfig` of one more site of the lab in `dir`.
pub fn site_dir(dir: &Path, site: &str) -> PathBuf {
    dir.join("sites").join(site)
}

async fn install_kubevirt(api: &Api) -> Result<()> {
    for object in manifests::parse(include_str!("../manifests/kubevirt.yaml"))? {
        api.create(&object).await?;
    }
    // virt-operator would say so, and virt-controller updates no workload until then.
    let deployed = serde_json::json!({"phase": "Deployed", "observedKubeVirtVersion": "v1.9.0"});
    api.patch_status("KubeVirt", "kubevirt/kubevirt", deployed).await
}

/// A KubeVirt cluster with no hosts, and with the roles that a release has for tenants.
async fn start_site(settings: &Settings, programs: &Programs, etcd: &str, name: &str) -> Result<Api> {
    ensure!(name.bytes().all(|byte| byte.is_ascii_alphanumeric()), "LAB_SITES: write {name} in letters and digits");
    let address = ([127, 0, 0, 1], free_port()?).into();
    let server =
        ApiServer::start(programs, &format!("site-{name}"), etcd, address, Pair::authority()?, Traits::default())
            .await?;
    let kubeconfig = site_dir(&programs.dir, name).join("kubeconfig");
    fs::create_dir_all(site_dir(&programs.dir, name))?;
    server.write_kubeconfig(&kubeconfig)?;
    server
        .install(&simulated::crds(&Settings { has_kubevirt: true, has_vm_operator: false, ..settings.clone() })?)
        .await?;
    kubernetes::start_controllers(programs, &server, &kubeconfig)?;
    for file in ["kubevirt.yaml", "host-inventory.yaml"] {
        for role in manifests::read(&settings.root.join("config/rbac").join(file))? {
            server.api.create(&role).await?;
        }
    }
    install_kubevirt(&server.api).await.map(|()| server.api)
}

async fn bring_up(
    settings: &Settings,
    programs: &Arc<Programs>,
    tasks: &mut JoinSet<Result<()>>,
    objects: &[Value],
    progress: fn(&str),
) -> Result<(ApiServer, Manager)> {
    let hypervisor =
        settings.isolation.as_ref().map(|isolation| Hypervisor::start(isolation, settings, programs.clone()));
    let hypervisor = hypervisor.transpose()?;
    progress("Starting etcd and the API servers");
    let etcd = kubernetes::start_etcd(programs)?;
    let server = async |name, traits| {
        ApiServer::start(programs, name, &etcd, ([127, 0, 0, 1], free_port()?).into(), Pair::authority()?, traits).await
    };
    // The real virt-controller recognises an attachment Pod by its number of volumes, the token among them.
    let traits = Traits { mounts_tokens: settings.external_kubevirt, has_real_guests: hypervisor.is_some() };
    let (management, guest) = tokio::try_join!(server("management", traits), server("guest", Traits::default()))?;
    let kubeconfig = programs.dir.join("pki/admin.kubeconfig");
    management.write_kubeconfig(&kubeconfig)?;
    guest.write_kubeconfig(&programs.dir.join("guest.kubeconfig"))?;

    progress("Installing Cluster API and Berth");
    management.install(&simulated::crds(settings)?).await?;
    if settings.release.is_none() {
        manager::install(programs, settings, &kubeconfig)?;
    }
    cluster_api::start(programs, settings, &management, &kubeconfig).await?;
    kubernetes::start_controllers(programs, &management, &kubeconfig)?;
    let api = management.api.clone();
    if settings.has_kubevirt {
        install_kubevirt(&api).await?;
    }
    let world =
        simulated::start(tasks, api.clone(), programs.clone(), etcd.clone(), guest, hypervisor, settings).await?;
    let sites = settings.sites.iter().map(|name| start_site(settings, programs, &etcd, name));
    for site in futures::future::try_join_all(sites).await? {
        simulated::start_site(tasks, site, &world).await?;
    }

    let manager = Manager::start(programs.clone(), settings, &management, None, &settings.manager_args).await?;

    let (nodes, others): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object.text("/kind") == "Node");
    for batch in nodes.chunks(16) {
        futures::future::try_join_all(batch.iter().map(async |node| api.create(&simulated::as_host(node)?).await))
            .await?;
    }
    for object in others {
        api.apply(object).await?;
    }
    if let Some(isolation) = &settings.isolation {
        for address in [management.address, manager.diagnostics()] {
            tasks.spawn(isolation.publish(address)?);
        }
    }
    management.write_kubeconfig(&programs.dir.join("kubeconfig"))?;
    Ok((management, manager))
}
