//! Brings the lab up and takes it down.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::task::JoinSet;

use crate::{
    Api, Manager, Settings, StandIn,
    folder::{claim_folder, site_dir},
    manifests::{self, Object},
    real::{
        cluster_api,
        guests::Hypervisor,
        kubernetes::{self, ApiServer, Traits},
        manager,
        pki::Pair,
        programs::{Programs, free_address, free_port},
    },
    simulated::{self, API_PORT, GuestServers},
};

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
            error = first_failure(&mut self.tasks) => error,
        }
    }
}

/// The tasks are meant to run for as long as the lab does.
pub(crate) async fn first_failure(tasks: &mut JoinSet<Result<()>>) -> anyhow::Error {
    match tasks.join_next().await {
        Some(Ok(result)) => result.err().unwrap_or_else(|| anyhow::anyhow!("a simulator ended")),
        Some(Err(panic)) => panic.into(),
        None => std::future::pending().await,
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

pub(crate) async fn install_kubevirt(api: &Api) -> Result<()> {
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
    let crds = simulated::crds(&Settings { has_kubevirt: true, has_vm_operator: false, ..settings.clone() })?;
    kubernetes::install(&server.api, &crds).await?;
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
    // A stand-in that found this out would only try again, and nobody would be told.
    free_address(API_PORT)?;
    progress("Starting etcd and the API servers");
    let etcd = kubernetes::start_etcd(programs)?;
    let server = async |name, traits| {
        ApiServer::start(programs, name, &etcd, ([127, 0, 0, 1], free_port()?).into(), Pair::authority()?, traits).await
    };
    // The real virt-controller recognises an attachment Pod by its number of volumes, the token among them.
    let traits =
        Traits { mounts_tokens: !settings.imitates(StandIn::VirtController), has_real_guests: hypervisor.is_some() };
    let (management, guest) = tokio::try_join!(server("management", traits), server("guest", Traits::default()))?;
    let kubeconfig = programs.dir.join("pki/admin.kubeconfig");
    management.write_kubeconfig(&kubeconfig)?;
    guest.write_kubeconfig(&programs.dir.join("guest.kubeconfig"))?;

    progress("Installing Cluster API and Berth");
    kubernetes::install(&management.api, &simulated::crds(settings)?).await?;
    if settings.release.is_none() {
        manager::install(programs, settings, &kubeconfig)?;
    }
    cluster_api::start(programs, settings, &management, &kubeconfig).await?;
    kubernetes::start_controllers(programs, &management, &kubeconfig)?;
    let api = management.api.clone();
    if settings.has_kubevirt {
        install_kubevirt(&api).await?;
    }
    let guest_servers = Some(GuestServers { etcd: etcd.clone(), shared: guest });
    let world = simulated::start(tasks, api.clone(), programs.clone(), guest_servers, hypervisor, settings).await?;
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
