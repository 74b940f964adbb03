//! `berth what-if`, and whether the lab then does what it said.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use berth_lab::{eventually, manifests::Object};
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, ends},
    objects::ZONE,
    scene::{PATIENCE, Scene, settles},
};

pub(crate) struct Forecast<'a> {
    scene: &'a Scene,
    pub report: Value,
    /// The instances as they were when it was made.
    before: Vec<Value>,
}

impl Scene {
    pub(crate) async fn what_if(&self, question: &[&str]) -> Result<Forecast<'_>> {
        let before = self.all(INSTANCE).await?;
        let (status, report) = self.berth(&[&["what-if"], question].concat()).await?;
        let is_well = report["finishes"] == true && report.list("/quorumLost").is_empty();
        assert_eq!(status, i32::from(!is_well), "{report:#}");
        Ok(Forecast { scene: self, report, before })
    }

    /// The hosts of the running instances, one entry for each.
    pub(crate) async fn running_on(&self) -> Result<Vec<String>> {
        let instances = self.all(INSTANCE).await?;
        let running = instances.iter().filter(|instance| instance.text("/status/phase") == "Running");
        Ok(running.map(|instance| instance.text("/status/nodeName").into()).collect())
    }

    /// Drains a host with kubectl, as `what-if` says that it will go. Returns what became of each pool's machines.
    pub(crate) async fn drain_as_foretold(&self, host: &str) -> Result<BTreeMap<String, String>> {
        let forecast = self.what_if(&["drain", &self.node(host)]).await?;
        assert_eq!(forecast.report["finishes"], true, "{:#}", forecast.report);
        ends(self.start_drain(host)?).await?;
        forecast.drained(host).await
    }
}

fn tally<'a>(items: impl IntoIterator<Item = &'a str>) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item.into()).or_default() += 1);
    counts
}

impl Forecast<'_> {
    pub(crate) fn finishes(&self) -> bool {
        self.report["finishes"] == true
    }

    pub(crate) fn steps(&self, actions: &[&str]) -> Vec<&Value> {
        self.report.list("/steps").iter().filter(|step| actions.contains(&step.text("/action"))).collect()
    }

    /// Machines by host or by zone at the end, over all pools.
    fn end_state(&self, by: &str) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for (name, count) in self.report.list("/pools").iter().filter_map(|pool| pool[by].as_object()).flatten() {
            *counts.entry(name.clone()).or_default() += count.as_u64().unwrap();
        }
        counts
    }

    /// Follows the rollout of the scene's one pool to its foretold end, or to the step that blocks it. Returns the
    /// most machines seen on one host. `in_order` is for an order of deletion with no ties.
    pub(crate) async fn rolled(&self, in_order: bool) -> Result<u64> {
        let scene = self.scene;
        let report = &self.report;
        let old: BTreeSet<_> = self.before.iter().map(Object::name).collect();
        let leaving: Vec<_> = self.steps(&["Delete"]).iter().map(|step| step.text("/machine")).collect();
        let mut most = 0;
        let attempt = async || {
            let on_each = tally(scene.running_on().await?.iter().map(String::as_str));
            most = on_each.into_values().fold(most, u64::max);
            let names = scene.names("Machine").await?;
            let gone: BTreeSet<_> = old.iter().copied().filter(|name| !names.iter().any(|left| left == name)).collect();
            let foretold: BTreeSet<_> = leaving.iter().copied().take(gone.len()).collect();
            assert!(gone.len() == foretold.len() && (!in_order || gone == foretold), "{gone:?} went: {report:#}");
            ensure!(gone.len() == leaving.len(), "only {gone:?} of {leaving:?} have gone");
            Ok(())
        };
        eventually("the old Machines to go", PATIENCE, attempt).await?;
        if !self.finishes() {
            scene.says("BerthMachine", "Ready", report.text("/blocked/reason")).await?;
            let running = old.len() - leaving.len() + self.steps(&["Start"]).len();
            settles("the machines that have room", running, async || Ok(scene.running_on().await?.len())).await?;
            return Ok(most);
        }
        assert_eq!(leaving.len(), old.len(), "{report:#}");
        scene.available(old.len()).await?;

        // Among equal hosts the scheduler draws lots, so only the zones and the shape can be foretold.
        let hosts = scene.running_on().await?;
        let mut zones = Vec::new();
        for host in &hosts {
            zones.push(scene.api.get("Node", host).await?.label(ZONE).to_owned());
        }
        assert_eq!(tally(zones.iter().map(String::as_str)), self.end_state("zones"), "{report:#}");
        let shape = |counts: BTreeMap<String, u64>| {
            let mut counts: Vec<_> = counts.into_values().collect();
            counts.sort();
            counts
        };
        assert_eq!(shape(tally(hosts.iter().map(String::as_str))), shape(self.end_state("hosts")), "{report:#}");
        Ok(most)
    }

    /// Checks each step of a drain that has been started. Returns the action for each pool.
    pub(crate) async fn drained(&self, host: &str) -> Result<BTreeMap<String, String>> {
        let scene = self.scene;
        let report = &self.report;
        settles("the foretold hosts", self.end_state("hosts"), async || {
            Ok(tally(scene.running_on().await?.iter().map(String::as_str)))
        })
        .await?;
        scene.available(self.before.len()).await?;
        let steps = self.steps(&["Migrate", "Restart", "Replace"]);
        let mut actions = BTreeMap::new();
        for old in self.before.iter().filter(|instance| instance["status"]["nodeName"] == scene.node(host)) {
            let step = steps.iter().find(|step| step["machine"] == old.name());
            let step = step.with_context(|| format!("no step for {}: {report:#}", old.name()))?;
            let new = scene.api.find(INSTANCE, &old.key()).await?;
            let action = match &new {
                Some(new) if new.uid() == old.uid() => "Migrate",
                Some(_) => "Restart",
                None => "Replace",
            };
            assert_eq!(step["action"], action, "{report:#}");
            if let Some(new) = new {
                assert_eq!(step["target"], json!(new.text("/status/nodeName")), "{report:#}");
            }
            actions.insert(step.text("/pool").into(), action.into());
        }
        Ok(actions)
    }
}
