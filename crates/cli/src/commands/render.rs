//! Which objects will be created?

use std::collections::BTreeSet;

use anyhow::Result;
use berth_api::PoolKind;
use berth_fleet::{Mode, WantedAddress};
use serde_json::{Value, json};

use super::Answer;
use crate::{
    pools::Summary,
    terminal::{self, Format, PLAIN, warn},
    world::{Region, World},
};

const EXAMPLES: &str = "\
Machines that do not exist yet get made-up names. Secrets are shown without their data.

Examples:
  berth render -f examples/fleet.yaml
  berth render --cluster oak -o json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// How to print the objects
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

pub(crate) fn run(world: &World, options: &Options) -> Result<Answer> {
    let regions = world.plan(Mode::Preview);
    let mut items = Vec::new();
    let mut is_complete = true;
    for cluster in regions.iter().flat_map(Region::clusters) {
        let mut workers = BTreeSet::new();
        let mut companions = BTreeSet::new();
        for pool in &cluster.pools {
            let summary = Summary::of(pool);
            summary.remarks().for_each(|(_, remark)| warn(&remark));
            is_complete &= summary.is_placed();
            let staying = pool.places.iter().filter(|place| !place.is_leaving());
            for (member, decision) in staying.filter_map(|place| place.machine.as_ref()) {
                match cluster.tenant.manifests(member, decision, Default::default()) {
                    Ok(manifests) => {
                        if pool.kind != PoolKind::ControlPlane {
                            workers.insert(decision.vm.clone());
                        }
                        items.extend([manifests.vm, manifests.user_data]);
                        let addresses = WantedAddress::all(&member.machine, &decision.zone);
                        items.extend(
                            addresses.iter().map(|one| one.manifest(&cluster.tenant, &member.machine, decision)),
                        );
                        items.extend(
                            manifests.companions.into_iter().filter(|object| companions.insert(object.to_string())),
                        );
                    }
                    Err(finding) => {
                        warn(&format!("{}/{}: no VM: {}", summary.cluster, member.name, finding.message));
                        is_complete = false;
                    }
                }
            }
        }
        items.extend(cluster.tenant.backend().renderer.render_group(&cluster.tenant.group_id(), &workers));
    }
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = items.into();
    terminal::report(options.output, &list, || {
        let row = |item: &Value| {
            let cells = [&item["kind"], &item["metadata"]["namespace"], &item["metadata"]["name"]];
            cells.map(|cell| (PLAIN, cell.as_str().unwrap_or_default().to_owned())).into()
        };
        terminal::table(&["KIND", "NAMESPACE", "NAME"], list["items"].as_array().into_iter().flatten().map(row))
    })?;
    Ok(Answer::well_if(is_complete))
}
