//! Starts programs, and ends them all with the lab.

use std::{
    fs::File,
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, ChildStdout, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering},
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::Settings;

/// The names of the programs that may end while the lab goes on start with these.
pub(super) const MANAGER_PREFIX: &str = "berth-manager";
pub(super) const GUEST_PREFIX: &str = "vm.";

pub(crate) struct Programs {
    /// The lab's folder.
    pub dir: PathBuf,
    /// Where `hack/` installed the tools.
    pub cache: PathBuf,
    /// A program that outlived a killed lab would keep its namespaces.
    is_isolated: bool,
    /// `None` once the lab has ended.
    running: Mutex<Option<Vec<(String, Child)>>>,
}

impl Programs {
    pub(crate) fn new(dir: PathBuf, settings: &Settings) -> Self {
        let cache = settings.cache.clone();
        let is_isolated = settings.isolation.is_some();
        Self { dir, cache, is_isolated, running: Mutex::new(Some(Vec::new())) }
    }

    pub(crate) fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.cache.join("bin").join(name));
        command.current_dir(&self.dir);
        command
    }

    /// Its errors go to `logs/NAME.log`, as does its output unless that is piped.
    pub(crate) fn start(
        &self,
        name: &str,
        command: &mut Command,
        pipes_output: bool,
    ) -> Result<(u32, Option<ChildStdout>)> {
        let log = File::options().create(true).append(true).open(self.log(name))?;
        let output = if pipes_output { Stdio::piped() } else { log.try_clone()?.into() };
        // Nothing in the user's environment may lead a program to a proxy or to another cluster.
        let own: Vec<_> =
            command.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))).collect();
        let mut bound;
        let command = match self.is_isolated {
            true => {
                bound = ending_with_the_lab(command, ending_signal(name));
                &mut bound
            }
            false => command,
        };
        command.env_clear().envs(own).env("HOME", &self.dir).stdin(Stdio::null()).stdout(output).stderr(log);
        // The Go programs share few cores, and collect less often in exchange for memory.
        command.env("GOGC", "400").env("GOMEMLIMIT", "4GiB");
        let mut running = self.running.lock();
        let running = running.as_mut().context("the lab has ended")?;
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot start {:?}; run `make tools build`", command.get_program()))?;
        let started = (child.id(), child.stdout.take());
        running.push((name.into(), child));
        Ok(started)
    }

    fn log(&self, name: &str) -> PathBuf {
        self.dir.join(format!("logs/{name}.log"))
    }

    /// Whether the program has ended, in which case it is forgotten.
    pub(crate) fn reap(&self, name: &str) -> bool {
        let has_ended = |(held, child): &mut (String, Child)| held == name && !matches!(child.try_wait(), Ok(None));
        self.running.lock().iter_mut().any(|running| running.extract_if(.., has_ended).count() > 0)
    }

    /// Fails if a program has ended that is neither a manager nor a guest.
    pub(crate) fn check(&self) -> Result<()> {
        let may_end = |name: &str| [MANAGER_PREFIX, GUEST_PREFIX].iter().any(|prefix| name.starts_with(prefix));
        for (name, child) in self.running.lock().iter_mut().flatten().filter(|(name, _)| !may_end(name)) {
            if let Some(status) = child.try_wait()? {
                let log = std::fs::read_to_string(self.log(name)).unwrap_or_default();
                bail!(
                    "{name} ended with {status}; its last line in {} is: {}",
                    self.log(name).display(),
                    log.lines().last().unwrap_or_default()
                );
            }
        }
        Ok(())
    }

    /// A program's id stays its own until it is reaped, which takes the same lock.
    pub(crate) fn signal(&self, name: &str, signal: Signal) {
        for (_, child) in self.running.lock().iter().flatten().filter(|(held, _)| held == name) {
            let _ = kill_process(Pid::from_child(child), signal);
        }
    }

    pub(crate) fn stop(&self, name: &str) {
        let mut running = self.running.lock();
        running.iter_mut().for_each(|running| running.extract_if(.., |(held, _)| held == name).for_each(end));
    }

    pub(crate) fn stop_all(&self) {
        self.running.lock().take().into_iter().flatten().rev().for_each(end);
    }
}

/// The lab's state is thrown away, so nothing needs a graceful end. Only a guest has cgroups to remove.
fn ending_signal(name: &str) -> Signal {
    if name.starts_with(GUEST_PREFIX) { Signal::TERM } else { Signal::KILL }
}

fn end((name, mut child): (String, Child)) {
    if matches!(child.try_wait(), Ok(None)) {
        let _ = kill_process(Pid::from_child(&child), ending_signal(&name));
        let _ = child.wait();
    }
}

/// It gets a process group of its own, so that a signal to the lab's cannot cut its cleaning short.
fn ending_with_the_lab(command: &Command, signal: Signal) -> Command {
    let mut bound = Command::new("setpriv");
    bound.args(["--pdeathsig", if signal == Signal::TERM { "TERM" } else { "KILL" }]);
    bound.arg(command.get_program()).args(command.get_args()).process_group(0);
    if let Some(dir) = command.get_current_dir() {
        bound.current_dir(dir);
    }
    bound
}

/// A loopback address on which `port` is free now.
pub(crate) fn free_address(port: u16) -> Result<Ipv4Addr> {
    let random = || Ipv4Addr::new(127, fastrand::u8(128..255), fastrand::u8(..), fastrand::u8(1..255));
    first_free(std::iter::repeat_with(random).take(100), port)
}

fn first_free(mut addresses: impl Iterator<Item = Ipv4Addr>, port: u16) -> Result<Ipv4Addr> {
    addresses.find(|address| TcpListener::bind((*address, port)).is_ok()).with_context(|| {
        format!(
            "the lab needs port {port} on loopback, and a program listens on it at every address; stop that program"
        )
    })
}

/// A port that is free now. It is below the range that outgoing connections use, so it stays free.
pub(crate) fn free_port() -> Result<u16> {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let _ = NEXT.compare_exchange(0, fastrand::u16(15_000..31_000), Ordering::Relaxed, Ordering::Relaxed);
    let mut candidates = (0..1000).map(|_| NEXT.fetch_add(1, Ordering::Relaxed));
    candidates.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).context("there is no free port")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_taken_at_every_address_is_an_error() {
        let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = taken.local_addr().unwrap().port();
        let error = first_free([Ipv4Addr::LOCALHOST; 3].into_iter(), port).unwrap_err();
        assert!(error.to_string().contains(&format!("port {port}")));
        assert!(free_address(port).unwrap().is_loopback());
    }
}
