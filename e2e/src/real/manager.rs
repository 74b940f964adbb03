//! Berth itself, installed from `config/default` and run as its ServiceAccount.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;
use tokio::task::JoinSet;

use super::{
    kubernetes::ApiServer,
    programs::{MANAGER_PREFIX, Programs, free_port},
};
use crate::{Settings, manifests::Object};

pub(crate) fn install(programs: &Programs, settings: &Settings, kubeconfig: &Path) -> Result<()> {
    let mut kubectl = programs.tool("kubectl");
    kubectl.env_clear().env("HOME", &programs.dir).arg("--kubeconfig").arg(kubeconfig);
    let output = kubectl
        .args(["apply", "--server-side", "--warnings-as-errors", "-k"])
        .arg(settings.root.join("config/default"))
        .output()?;
    ensure!(output.status.success(), "cannot install Berth: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// A manager, run as a kubelet would run its Pod: with the Deployment's arguments, variables and ServiceAccount,
/// and started again when it ends. Dropping it ends it.
pub struct Manager {
    pod: Arc<Pod>,
    _restarts: JoinSet<()>,
}

struct Pod {
    programs: Arc<Programs>,
    server: ApiServer,
    program: Mutex<PathBuf>,
    name: String,
    /// Its files are this with an extension.
    stem: PathBuf,
    /// They take the place of the Deployment's, which some program of the machine may hold.
    health_port: u16,
    diagnostics_port: u16,
    url: Option<String>,
    elects_leader: bool,
}

impl Manager {
    /// `other` is the name of a manager beside the lab's own, and the URL at which it finds the API server.
    pub(crate) async fn start(
        programs: Arc<Programs>,
        settings: &Settings,
        server: &ApiServer,
        other: Option<(&str, &str)>,
        args: &[String],
    ) -> Result<Self> {
        let name = other.map_or(MANAGER_PREFIX.into(), |(name, _)| format!("{MANAGER_PREFIX}-{name}"));
        let stem = programs.dir.join(if other.is_some() { format!("pki/{name}") } else { "manager".into() });
        let diagnostics_port = free_port()?;
        let url = other.map(|(_, url)| url.into());
        fs::write(stem.with_extension("args"), args.join("\n"))?;
        fs::write(stem.with_extension("address"), format!("{}:{diagnostics_port}\n", Ipv4Addr::LOCALHOST))?;
        let pod = Arc::new(Pod {
            programs,
            server: server.clone(),
            program: Mutex::new(settings.bin_dir.join(MANAGER_PREFIX)),
            name,
            stem,
            health_port: free_port()?,
            diagnostics_port,
            url,
            elects_leader: settings.elects_leader || other.is_some(),
        });
        pod.run().await?;
        let watched = pod.clone();
        let restarts = async move {
            loop {
                tokio::time::sleep(Duration::from_millis(250)).await;
                if watched.programs.reap(&watched.name) {
                    // Its Deployment can be absent for a moment, as in an upgrade.
                    while watched.run().await.is_err() {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        };
        Ok(Self { pod, _restarts: JoinSet::from_iter([restarts]) })
    }

    /// The name of its Pod, which is its identity in a Lease.
    pub fn name(&self) -> &str {
        &self.pod.name
    }

    /// Where it serves its metrics.
    pub(crate) fn diagnostics(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.pod.diagnostics_port).into()
    }

    /// The id of its latest process.
    pub fn pid(&self) -> Result<u32> {
        Ok(fs::read_to_string(self.pod.stem.with_extension("pid"))?.trim().parse()?)
    }

    /// From its next start on, it is the program that `settings` names.
    pub(crate) fn change_image(&self, settings: &Settings) {
        *self.pod.program.lock() = settings.bin_dir.join(MANAGER_PREFIX);
    }

    /// Signals its process, if one runs.
    pub fn signal(&self, signal: Signal) {
        self.pod.programs.signal(&self.pod.name, signal);
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.pod.programs.stop(&self.pod.name);
    }
}

impl Pod {
    /// What one of the Deployment's arguments becomes. The lab's metrics are open, since only loopback reaches them.
    fn adapt(&self, argument: &str) -> Vec<String> {
        match argument.split('=').next().unwrap_or_default() {
            "--leader-elect" if !self.elects_leader => Vec::new(),
            flag @ "--health-addr" => vec![format!("{flag}=:{}", self.health_port)],
            flag @ "--diagnostics-port" => vec![format!("{flag}={}", self.diagnostics_port)],
            flag @ "--diagnostics-address" => {
                vec![format!("{flag}=:{}", self.diagnostics_port), "--insecure-diagnostics".into()]
            }
            _ => vec![argument.into()],
        }
    }

    /// Everything is read again at each start, so that flags can change with no new lab.
    async fn run(&self) -> Result<()> {
        let deployment = self.server.api.get("Deployment", "berth-system/berth-manager").await?;
        let account = format!("berth-system/{}", deployment.text("/spec/template/spec/serviceAccountName"));
        let mut kubeconfig: Value =
            serde_json::from_str(&self.server.kubeconfig(&self.server.api.token(&account).await?))?;
        kubeconfig["contexts"][0]["context"]["namespace"] = deployment.namespace().into();
        self.url.iter().for_each(|url| kubeconfig["clusters"][0]["cluster"]["server"] = url.as_str().into());
        fs::write(self.stem.with_extension("kubeconfig"), kubeconfig.to_string())?;

        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        let mut command = Command::new(self.program.lock().clone());
        let shipped = container.list("/args").iter().filter_map(Value::as_str);
        command.args(shipped.flat_map(|argument| self.adapt(argument)));
        command.arg("--kubeconfig").arg(self.stem.with_extension("kubeconfig"));
        command.args(fs::read_to_string(self.stem.with_extension("args"))?.split_whitespace());
        for variable in container.list("/env") {
            match variable.text("/valueFrom/fieldRef/fieldPath") {
                "metadata.name" => command.env(variable.text("/name"), &self.name),
                "status.podIP" => command.env(variable.text("/name"), Ipv4Addr::LOCALHOST.to_string()),
                _ => command.env(variable.text("/name"), variable.text("/value")),
            };
        }
        let (pid, _) = self.programs.start(&self.name, &mut command, false)?;
        let draft = self.stem.with_extension("draft");
        fs::write(&draft, format!("{pid}\n"))?;
        fs::rename(draft, self.stem.with_extension("pid")).context("cannot write the manager's pid")
    }
}
