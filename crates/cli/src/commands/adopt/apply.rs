//! Takes the steps, each after a new look at the cluster.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use berth_runtime::{RequestError, Server};

use super::{
    convert::convert,
    objections::blockers,
    observed::Observed,
    read::read,
    report::Report,
    steps::{State, Write, steps},
};
use crate::terminal::announce;

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// `start` is the cluster as the run found it.
pub(super) async fn carry_out(
    management: &Server,
    start: &Observed,
    timeout: Duration,
    report: &mut Report,
) -> Result<()> {
    let mut last_news = String::new();
    let mut since = Instant::now();
    while let Some((mut seen, infrastructure)) = read(management, &start.key).await? {
        seen.launchers = start.launchers.clone();
        if let Some(blocker) = blockers(&seen).into_iter().next() {
            bail!(blocker);
        }
        let steps = steps(&seen, &convert(&seen)?);
        report.show(&steps);
        let Some((at, step)) = steps.iter().enumerate().find(|(_, step)| !matches!(step.state, State::Done)) else {
            break;
        };
        let mut news = format!("[{}/{}] {}", at + 1, steps.len(), step.what);
        if let State::Waiting(left) = &step.state {
            news += &format!(": {left}");
        }
        if news != last_news {
            announce(&news);
            (last_news, since) = (news, Instant::now());
        }
        ensure!(since.elapsed() <= timeout, "step {} has not advanced; `berth status` may say why", at + 1);
        match &step.state {
            State::Due(write) => match send(management, &infrastructure, write).await {
                // The object has changed since it was read.
                Err(error) if error.is_conflict() => tokio::time::sleep(POLL_INTERVAL / 10).await,
                written => written?,
            },
            _ => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
    Ok(())
}

async fn send(management: &Server, infrastructure: &Server, write: &Write) -> Result<(), RequestError> {
    let answer = match write {
        Write::Create(object) => management.create_document(object).await,
        Write::Update(object, patch) => management.update_document(object, patch.clone()).await,
        Write::UpdateService(service, patch) => infrastructure.update_document(service, patch.clone()).await,
        Write::Delete(object) => management.delete_document(object).await,
    };
    answer.map(drop)
}
