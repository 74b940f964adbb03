//! Berth itself, installed from `config/default` and run as its ServiceAccount.

use std::{path::Path, process::Command, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};

use super::{kubernetes::ApiServer, programs::Programs};
use crate::{Settings, manifests::Object};

pub(crate) const NAME: &str = "berth-manager";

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

/// Starts the manager with its Deployment's arguments, and returns a task that restarts it as a kubelet would.
pub(crate) async fn start(
    programs: Arc<Programs>,
    settings: &Settings,
    server: &ApiServer,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let deployment = server.api.get("Deployment", "berth-system/berth-manager").await?;
    let account = format!("berth-system/{}", deployment.text("/spec/template/spec/serviceAccountName"));
    let kubeconfig = programs.dir.join("manager.kubeconfig");
    std::fs::write(&kubeconfig, server.kubeconfig(&server.api.token(&account).await?))?;

    // Read at each start, so that flags can change with no new lab.
    let extra = programs.dir.join("manager.args");
    std::fs::write(&extra, settings.manager_args.join("\n"))?;

    let (shared, program) = (programs.clone(), settings.bin_dir.join(NAME));
    let run = move || {
        let mut command = Command::new(&program);
        command.args(
            deployment.list("/spec/template/spec/containers/0/args").iter().filter_map(|argument| argument.as_str()),
        );
        command.arg("--kubeconfig").arg(&kubeconfig).args(std::fs::read_to_string(&extra)?.split_whitespace());
        let (pid, _) = shared.start(NAME, &mut command, false)?;
        std::fs::write(shared.dir.join("manager.pid"), format!("{pid}\n")).context("cannot write manager.pid")
    };
    run()?;
    Ok(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if programs.reap(NAME) {
                run()?;
            }
        }
    })
}
