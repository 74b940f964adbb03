//! How far a job has got. It is kept in a ConfigMap of the management cluster, so that any run can go on from there.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use berth_fleet::Wave;
use berth_placement::{HostId, SiteId};
use berth_runtime::Server;
use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::api::DeleteParams;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::commands::waiting::pool_path;

/// Of the ConfigMap and the Lease. Every cluster has this namespace.
pub(super) const NAMESPACE: &str = "kube-system";
pub(super) const NAME: &str = "berth-maintain";
const KEY: &str = "job";

/// A job that has left hosts blocked lapses after this many seconds, or the next patch night would skip all the others.
const GRACE: i64 = 3 * 24 * 60 * 60;

/// A host, stored as `site/node`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(super) struct StoredHost(pub HostId);

impl From<String> for StoredHost {
    fn from(text: String) -> Self {
        let (site, node) = text.rsplit_once('/').unwrap_or(("", &text));
        Self(SiteId::from(site).host(node))
    }
}

impl From<StoredHost> for String {
    fn from(StoredHost(host): StoredHost) -> Self {
        format!("{}/{}", host.site.name, host.node)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct JobRecord {
    /// Tells this job from the next.
    pub id: u64,
    /// The arguments that named its hosts, and the flags that shape its waves.
    pub subjects: BTreeSet<String>,
    pub max_unavailable: Option<String>,
    pub by: Option<String>,
    /// The fingerprint of each external site, by its name here.
    pub sites: BTreeMap<String, String>,
    /// When its last wave ended, if that left hosts blocked. It is in Unix seconds.
    pub ended: Option<i64>,
    /// With those of the present wave.
    pub pending: BTreeSet<StoredHost>,
    pub done: BTreeSet<StoredHost>,
    pub wave: Option<WaveRecord>,
    /// The waves that are to follow.
    pub announced: Vec<Vec<StoredHost>>,
    /// How long each wave so far has taken.
    pub seconds: Vec<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct WaveRecord {
    /// In Unix seconds.
    pub began: i64,
    /// Those that are not back in service yet.
    pub hosts: BTreeMap<StoredHost, Stage>,
    /// The ids of the machines that are to be stopped.
    pub stopped: BTreeSet<String>,
    /// The pools that it disturbs.
    pub pools: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stage {
    Unpatched,
    /// Its command has succeeded, or it has been handed over to a person.
    Patched,
}

impl JobRecord {
    /// The job that is under way.
    pub(super) async fn load(server: &Server) -> Result<Option<Self>> {
        let Some(stored) = server.get::<ConfigMap>(NAMESPACE, NAME).await? else { return Ok(None) };
        let text = stored.data.and_then(|mut data| data.remove(KEY)).unwrap_or_default();
        let advice = "delete it, and run berth maintain --abort";
        let job: Self = serde_json::from_str(&text)
            .with_context(|| format!("ConfigMap {NAMESPACE}/{NAME} cannot be read; {advice}"))?;
        Ok(Some(job).filter(|job| !job.has_lapsed(Timestamp::now())))
    }

    fn has_lapsed(&self, now: Timestamp) -> bool {
        self.ended.is_some_and(|ended| now.as_second().saturating_sub(ended) >= GRACE)
    }

    pub(super) async fn save(&self, server: &Server) -> Result<()> {
        let metadata = json!({"namespace": NAMESPACE, "name": NAME});
        let data = json!({KEY: json!(self).to_string()});
        server
            .apply::<ConfigMap>(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
            .await?;
        Ok(())
    }

    pub(super) async fn delete(server: &Server) -> Result<()> {
        if let Some(stored) = server.get::<ConfigMap>(NAMESPACE, NAME).await? {
            server.delete(&stored, DeleteParams::background()).await?;
        }
        Ok(())
    }

    /// Sites are named after their Secrets, which can share a name, so a name must still lead to the server that it did.
    pub(super) fn check_sites(&self, fingerprints: &BTreeMap<String, String>) -> Result<()> {
        for (site, fingerprint) in &self.sites {
            ensure!(
                fingerprints.get(site).is_none_or(|now| now == fingerprint),
                "site {site} is another server than when the job began; run this with the same -n and once all sites answer, or \
                 end the job with --abort"
            );
        }
        Ok(())
    }

    /// `wave` is the first of those that were announced.
    pub(super) fn begin(&mut self, wave: &Wave, now: Timestamp) {
        self.announced.remove(0);
        self.wave = Some(WaveRecord {
            began: now.as_second(),
            hosts: wave.hosts.iter().map(|host| (StoredHost(host.clone()), Stage::Unpatched)).collect(),
            stopped: wave.stopped.iter().cloned().collect(),
            pools: wave.steps.iter().map(|step| pool_path(&step.pool)).collect(),
        });
    }

    pub(super) fn end_wave(&mut self, now: Timestamp) {
        self.seconds.extend(self.wave.take().map(|wave| now.as_second().saturating_sub(wave.began).unsigned_abs()));
    }

    pub(super) fn set_done(&mut self, host: &HostId) {
        self.set_stage(host, None);
        self.done.extend(self.pending.take(&StoredHost(host.clone())));
    }

    /// The hosts of the present wave that are at this stage.
    pub(super) fn hosts_at(&self, stage: Stage) -> Vec<HostId> {
        let hosts = self.wave.iter().flat_map(|wave| &wave.hosts);
        hosts.filter(|(_, own)| **own == stage).map(|(host, _)| host.0.clone()).collect()
    }

    /// With `None`, the host leaves the present wave.
    pub(super) fn set_stage(&mut self, host: &HostId, stage: Option<Stage>) {
        let Some(wave) = &mut self.wave else { return };
        match stage {
            Some(stage) => wave.hosts.insert(StoredHost(host.clone()), stage),
            None => wave.hosts.remove(&StoredHost(host.clone())),
        };
    }

    /// For the present wave and those that follow, if they take as long as the earlier ones did.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let mean = self.seconds.iter().sum::<u64>().checked_div(self.seconds.len() as u64)?;
        Some(Duration::from_secs(mean * (self.announced.len() as u64 + 1)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn only_a_job_that_ended_three_days_ago_has_lapsed() {
        let now = Timestamp::from_second(10 * 86_400).unwrap();
        for (case, ended, expected) in [
            ("it was interrupted, however long ago", None, false),
            ("it ended two days ago", Some(8 * 86_400), false),
            ("it ended three days ago", Some(7 * 86_400), true),
            ("another computer's clock is ahead", Some(11 * 86_400), false),
        ] {
            assert_eq!(JobRecord { ended, ..JobRecord::default() }.has_lapsed(now), expected, "{case}");
        }
    }

    #[test]
    fn a_job_goes_on_without_a_site_but_not_with_another_of_its_name() {
        let site = |fingerprint: &str| BTreeMap::from([("dc1".to_owned(), fingerprint.to_owned())]);
        let job = JobRecord { sites: site("first"), ..JobRecord::default() };
        assert!(job.check_sites(&site("first")).is_ok());
        assert!(job.check_sites(&BTreeMap::new()).is_ok());
        assert!(job.check_sites(&site("second")).unwrap_err().to_string().contains("site dc1 is another server"));
    }

    #[test]
    fn the_jobs_that_v0_3_stored_open_whole() {
        let frozen = include_str!("../../../tests/frozen/v0.3.0-jobs.jsonl");
        assert!(!frozen.is_empty());
        for line in frozen.lines() {
            let stored = serde_json::from_str::<ConfigMap>(line).unwrap().data.unwrap();
            let job: JobRecord = serde_json::from_str(&stored[KEY]).unwrap();
            assert_eq!(json!(job), serde_json::from_str::<Value>(&stored[KEY]).unwrap());
        }
    }
}
