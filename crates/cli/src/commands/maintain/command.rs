//! Runs the user's command for one host, once.
//!
//! The command outlives a run that is killed. Its shell holds the lock on a file until it has written the exit status there,
//! so the next run can wait for it and learn how it went.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read},
    path::PathBuf,
    process::{Child, Command},
};

use anyhow::{Context, Result};
use berth_api::names;
use berth_placement::HostId;

/// The file comes as stdin. The command itself does not get it, or a daemon that it starts would keep the lock.
const SHELL: &str = r#"exec 9<&0 </dev/null; sh -c "$1" 9<&-; echo $? >&9"#;

pub(super) struct Patch<'a> {
    pub host: HostId,
    command: &'a str,
    status_file: PathBuf,
    shell: Option<Child>,
}

impl<'a> Patch<'a> {
    pub(super) fn new(job: u64, host: HostId, command: &'a str) -> Self {
        let name = names::hash(&format!("{job} {} {}", host.site.name, host.node), 24);
        Self { status_file: std::env::temp_dir().join(format!("berth-maintain-{name}")), host, command, shell: None }
    }

    /// Starts the command unless it runs or has run. Returns how it has failed, or that it has succeeded, once it has ended.
    pub(super) fn poll(&mut self) -> Result<Option<Result<(), String>>> {
        let opened = File::options().read(true).append(true).create(true).open(&self.status_file);
        let mut file = opened.with_context(|| format!("cannot write {}; set TMPDIR", self.status_file.display()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let mut status = String::new();
        file.read_to_string(&mut status)?;
        let own_exit = self.shell.as_mut().map(Child::wait).transpose()?;
        Ok(match (status.trim(), own_exit) {
            ("0", _) => Some(Ok(())),
            ("", Some(exit)) => Some(Err(format!("ended with {exit}"))),
            ("", None) => {
                self.shell = Some(self.start(file).context("cannot start sh")?);
                None
            }
            (status, _) => Some(Err(format!("ended with status {status}"))),
        })
    }

    /// Its output goes to stderr, since stdout is the report's.
    fn start(&self, status_file: File) -> io::Result<Child> {
        let HostId { site, node } = &self.host;
        let mut shell = Command::new("sh");
        shell.args(["-c", SHELL, "sh", self.command]).env("BERTH_HOST", &**node).env("BERTH_SITE", &*site.name);
        shell.stdin(status_file).stdout(io::stderr()).spawn()
    }

    /// For once its outcome is recorded, or is a failure that the next run is to try again.
    pub(super) fn forget(self) -> io::Result<()> {
        fs::remove_file(self.status_file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(mut patch: Patch) -> Result<(), String> {
        loop {
            if let Some(outcome) = patch.poll().unwrap() {
                patch.forget().unwrap();
                return outcome;
            }
            std::thread::yield_now();
        }
    }

    #[test]
    fn a_command_that_outlives_its_run_is_not_run_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().display();
        let command = format!(r#"until [ -e {path}/go ]; do sleep 0.01; done; echo "$BERTH_HOST $#" >> {path}/log"#);
        let job = fastrand::u64(..);
        let patch = || Patch::new(job, "h1; echo $(id)".into(), &command);
        assert_eq!(patch().poll().unwrap(), None);
        assert_eq!(patch().poll().unwrap(), None);
        fs::write(folder.path().join("go"), "").unwrap();
        assert_eq!(outcome(patch()), Ok(()));
        assert_eq!(fs::read_to_string(folder.path().join("log")).unwrap(), "h1; echo $(id) 0\n");
    }

    #[test]
    fn every_end_but_success_is_a_failure() {
        for command in ["exit 3", "exec false", "kill -9 $$", "if", "no-such-program 2>/dev/null"] {
            assert!(outcome(Patch::new(fastrand::u64(..), "h1".into(), command)).is_err(), "{command}");
        }
    }
}
