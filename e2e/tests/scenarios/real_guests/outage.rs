//! A real guest with a data disk, whose rack loses its power and whose host is drained.

use std::{collections::BTreeSet, fs, time::Duration};

use anyhow::Result;
use berth_lab::manifests::{Object, merged};
use serde_json::json;

use super::Story;
use crate::{
    actions::{INSTANCE, ends},
    objects,
    scene::settles,
};

const LEDGER: &str = "written before the outage";

impl Story {
    /// The workers' health checks must already have their timeout of five seconds.
    pub(super) async fn keeps_its_data_through_a_racks_outage(&mut self) -> Result<()> {
        let rack = self.empty_hosts().await?;
        let placement = json!({"placement": {"nodeSelector": {objects::HOSTNAME: rack[0]}}});
        let disks = merged(objects::root_disk(), objects::data_disk());
        self.add_worker("oak-db", super::WORKERS, objects::machine_spec(merged(disks, placement))).await?;
        self.is_whole("added a worker with a data disk").await?;
        let machine = self.scene.machine_of("oak-db").await?;
        let first_run = self.scene.get(INSTANCE, &machine).await?;
        fs::write(self.ledger_of(&machine)?, LEDGER)?;

        for host in &rack {
            self.scene.set_node_ready(host, "Unknown").await?;
        }
        self.scene.is_spared(&machine, true).await?;
        let node_ready =
            async || Ok(self.scene.get("Machine", &machine).await?.condition("NodeReady")["status"].clone());
        settles("its Node to fall silent", "Unknown", node_ready).await?;
        // Twice the checks' timeout, in which they would have acted.
        tokio::time::sleep(Duration::from_secs(10)).await;
        assert!(!self.scene.get("Machine", &machine).await?.is_deleting());

        for host in &rack {
            self.scene.set_node_ready(host, "True").await?;
        }
        self.scene.is_spared(&machine, false).await?;
        self.is_whole("a worker with a data disk outlasted its rack's outage").await?;
        assert_ne!(self.scene.get(INSTANCE, &machine).await?.uid(), first_run.uid());
        assert_eq!(fs::read_to_string(self.ledger_of(&machine)?)?, LEDGER);
        Ok(())
    }

    /// That worker can run on no other host.
    pub(super) async fn keeps_its_node_and_data_through_a_stop(&mut self) -> Result<()> {
        let machine = self.scene.machine_of("oak-db").await?;
        let host = self.scene.get(INSTANCE, &machine).await?.text("/status/nodeName").to_owned();
        let before = self.lab.kubectl(&["get", "node", &machine]).await?;
        ends(self.scene.start_drain_of(&host)?).await?;
        self.scene.says("BerthMachine", "Ready", "WaitingForHost").await?;
        self.scene.is_spared(&machine, true).await?;

        self.scene.api.patch("Node", &host, json!({"spec": {"unschedulable": false}})).await?;
        self.scene.is_spared(&machine, false).await?;
        let is_open = async || Ok(self.lab.kubectl(&["get", "node", &machine]).await?["spec"]["unschedulable"] != true);
        settles("its Node to be uncordoned", true, is_open).await?;
        self.is_whole("a worker that was stopped for a drain came back").await?;
        let after = self.lab.kubectl(&["get", "node", &machine]).await?;
        assert_eq!(after.uid(), before.uid());
        assert_ne!(after.text("/status/nodeInfo/bootID"), before.text("/status/nodeInfo/bootID"));
        assert_eq!(fs::read_to_string(self.ledger_of(&machine)?)?, LEDGER);
        Ok(())
    }

    /// The hosts that are up and have no VM.
    async fn empty_hosts(&self) -> Result<Vec<String>> {
        let busy = BTreeSet::from_iter(self.scene.running_on().await?);
        let hosts = self.scene.api.list("Node", "", "").await?;
        let empty = hosts.iter().filter(|host| host.is("Ready") && !busy.contains(host.name()));
        Ok(empty.map(|host| host.name().into()).collect())
    }

    /// A file on the data disk, as the guest that runs now has mounted it.
    fn ledger_of(&self, machine: &str) -> Result<String> {
        Ok(format!("/proc/{}/root/data/ledger", self.lab.guest_pid("oak", machine)?))
    }
}
