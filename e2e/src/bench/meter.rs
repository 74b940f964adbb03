//! Reads a process's figures and its requests.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::manifests::Object;

const SILENCE: Duration = Duration::from_secs(12);

pub(super) struct Meter {
    pub pid: u32,
    /// Since the meter was made, watches and the lease aside.
    pub requests: Vec<Value>,
    log: BufReader<File>,
    partial_line: String,
}

impl Meter {
    pub(super) fn new(pid: u32, lab: &Path) -> Result<Self> {
        let mut log = File::open(lab.join("audit.log"))?;
        log.seek(SeekFrom::End(0))?;
        Ok(Self { pid, requests: Vec::new(), log: BufReader::new(log), partial_line: String::new() })
    }

    /// Reads on, and returns how many requests there are now.
    pub(super) fn catch_up(&mut self) -> Result<usize> {
        while self.log.read_line(&mut self.partial_line)? > 0 && self.partial_line.ends_with('\n') {
            let event = serde_json::from_str::<Value>(&std::mem::take(&mut self.partial_line));
            self.requests.extend(
                event.ok().filter(|event| event["verb"] != "watch" && event["objectRef"]["resource"] != "leases"),
            );
        }
        Ok(self.requests.len())
    }

    pub(super) async fn await_silence(&mut self) -> Result<()> {
        let mut count = self.catch_up()?;
        let mut since = Instant::now();
        while since.elapsed() < SILENCE {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if std::mem::replace(&mut count, self.catch_up()?) != count {
                since = Instant::now();
            }
        }
        Ok(())
    }

    pub(super) fn writes(&self) -> usize {
        self.requests.iter().filter(|event| !matches!(event.text("/verb"), "get" | "list")).count()
    }

    pub(super) fn created_vms(&self) -> impl Iterator<Item = &Value> {
        self.requests.iter().filter(|event| {
            event["responseStatus"]["code"] == 201 && event["objectRef"]["resource"] == "virtualmachines"
        })
    }

    /// User and system time of all its threads.
    pub(super) fn cpu(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid))?;
        let ticks = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        // Linux counts these in hundredths of a second.
        Ok(Duration::from_millis(10 * ticks.map(str::parse::<u64>).sum::<Result<u64, _>>()?))
    }

    pub(super) fn mebibytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("the process has ended")?;
        Ok(line.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? / 1024.0)
    }
}
