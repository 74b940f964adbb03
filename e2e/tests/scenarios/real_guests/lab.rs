//! A lab with real guests, started and used as a person would: from outside its namespaces.

use std::{
    fs,
    path::PathBuf,
    process::{Child, Command},
};

use anyhow::{Context, Result, ensure};
use berth_lab::{Settings, eventually};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use serde_json::Value;

use crate::scene::PATIENCE;

pub(super) struct RealLab {
    pub dir: PathBuf,
    process: Child,
}

impl RealLab {
    pub(super) async fn start(name: &str) -> Result<Self> {
        // cargo passes no signal on. The lab, in its turn, ends when this process does.
        set_parent_process_death_signal(Some(Signal::TERM))?;
        let dir = Settings::from_environment()?.cache.join(name);
        let _ = fs::remove_file(dir.join("kubeconfig"));
        let process = Command::new(env!("CARGO_BIN_EXE_berth-lab")).args(["up", "--guests=real"]).arg(&dir).spawn()?;
        let mut lab = Self { dir, process };
        let is_up = async || match lab.process.try_wait()? {
            Some(status) => Ok(Err(anyhow::anyhow!("the lab ended with {status}"))),
            None => Ok(fs::metadata(lab.dir.join("kubeconfig")).map(Ok)?),
        };
        eventually("the lab", PATIENCE, is_up).await??;
        Ok(lab)
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.id()
    }

    pub(super) fn end(&mut self, signal: Signal) -> Result<()> {
        if self.process.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.process), signal)?;
            self.process.wait()?;
        }
        Ok(())
    }

    /// The id of a guest's systemd.
    pub(super) fn guest_pid(&self, namespace: &str, vm: &str) -> Result<u32> {
        Ok(fs::read_to_string(self.dir.join(format!("guests/{namespace}.{vm}.pid")))?.trim().parse()?)
    }

    /// Runs a program in a guest, and returns its output.
    pub(super) async fn run_in_guest(&self, vm: &str, command: &str) -> Result<String> {
        let mut nsenter = tokio::process::Command::new("nsenter");
        nsenter.arg(format!("--target={}", self.guest_pid("oak", vm)?)).args(["--mount", "--net", "--pid", "--uts"]);
        let output = nsenter.env_clear().env("PATH", "/usr/sbin:/usr/bin").args(["sh", "-c", command]).output().await?;
        ensure!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    pub(super) fn kill_guest(&self, namespace: &str, vm: &str) -> Result<()> {
        let pid = Pid::from_raw(self.guest_pid(namespace, vm)?.try_into()?).context("the guest has no id")?;
        Ok(kill_process(pid, Signal::KILL)?)
    }

    /// Runs kubectl on the guest cluster whose kubeconfig is `oak.kubeconfig`, and returns its JSON.
    pub(super) async fn kubectl(&self, args: &[&str]) -> Result<Value> {
        let mut kubectl = tokio::process::Command::new("nsenter");
        kubectl.arg(format!("--net=/proc/{}/ns/net", self.pid()));
        kubectl.arg(Settings::from_environment()?.cache.join("bin/kubectl"));
        kubectl.env_clear().env("HOME", &self.dir).arg("--kubeconfig").arg(self.dir.join("oak.kubeconfig"));
        let output = kubectl.args(["--output=json", "--request-timeout=10s"]).args(args).output().await?;
        ensure!(output.status.success(), "kubectl {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

impl Drop for RealLab {
    fn drop(&mut self) {
        let _ = self.end(Signal::TERM);
    }
}
