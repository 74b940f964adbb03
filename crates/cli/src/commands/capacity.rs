//! How many more machines of each pool would start?

use anyhow::{Result, ensure};
use berth_api::{Finding, Reason};
use berth_fleet::{Mode, More};
use berth_placement::PoolId;
use serde::Serialize;

use super::{Answer, doubts, growth, survive};
use crate::{
    pools,
    terminal::{self, Format, PLAIN, paragraph},
    world::World,
};

const EXAMPLES: &str = "\
Each figure takes it that no other pool grows.

Examples:
  berth capacity -f examples/fleet.yaml
  berth capacity web -o json
  berth capacity --survive kubernetes.io/hostname --like east-1
  berth capacity --grow 30% --like east-1 --like gpu-1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("question").multiple(true))]
pub(crate) struct Options {
    /// The pool, as NAME or KIND/NAME [default: all]
    pool: Option<String>,
    /// Ask whether every machine would run again after losing the hosts with any one value of this label
    #[arg(long, value_name = "KEY", group = "question")]
    survive: Option<String>,
    /// Ask whether every worker pool, or the one named, could grow by this much
    #[arg(long, value_name = "PERCENT", group = "question", value_parser = growth::percent)]
    grow: Option<u32>,
    /// If not, find the fewest hosts like this one to add. Repeatable, for several kinds of host
    #[arg(long, value_name = "HOST", requires = "question")]
    like: Vec<String>,
    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    pools: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    namespace: &'a str,
    cluster: &'a str,
    kind: &'a str,
    name: &'a str,
    replicas: u32,
    more: Option<u32>,
    reason: Reason,
    message: String,
}

pub(crate) async fn run(world: &World, options: &Options) -> Result<Answer> {
    let regions = world.plan(Mode::Reconcile);
    let only = options.pool.as_ref().map(|name| pools::find(&regions, name)).transpose()?.map(|(_, pool)| &pool.id);
    let is_chosen = |id: &PoolId| only.map_or(world.view.shows(&id.namespace, &id.cluster), |only| only == id);
    doubts::warn(world, &regions, is_chosen).await;
    let question = survive::Question { key: options.survive.as_deref(), likes: &options.like };
    if let Some(percent) = options.grow {
        return growth::run(world, &regions, percent, is_chosen, question, options.output);
    }
    if question.key.is_some() {
        ensure!(only.is_none(), "--survive is about all pools; name one only with --grow");
        return survive::run(world, &regions, question, options.output);
    }
    let mut pools = Vec::new();
    let mut are_all_placed = true;
    for region in &regions {
        let mut answers = region.outcome.capacity(is_chosen);
        for pool in region.pools() {
            let Some(More { count, obstacle: Finding { reason, message } }) = answers.remove(&pool.id) else {
                continue;
            };
            let PoolId { namespace, cluster, name, kind } = &pool.id;
            pools.push(Entry { namespace, cluster, kind, name, replicas: pool.replicas, more: count, reason, message });
            are_all_placed &= pool.finding.reason == Reason::Placed;
        }
    }
    pools.sort_by_key(|pool| (pool.namespace, pool.cluster));
    let report = Report { pools };
    terminal::report(options.output, &report, || table(&report.pools))?;
    Ok(Answer::well_if(are_all_placed))
}

fn table(pools: &[Entry]) -> String {
    let rows = pools.iter().map(|pool| {
        let cluster = format!("{}/{}", pool.namespace, pool.cluster);
        let more = pool.more.map_or("?".into(), |more| more.to_string());
        [cluster, pool.name.into(), pool.replicas.to_string(), more, pool.reason.to_string()]
            .map(|cell| (PLAIN, cell))
            .into()
    });
    let remarks =
        pools.iter().map(|pool| paragraph(PLAIN, &format!("{}/{}: {}", pool.cluster, pool.name, pool.message), 2));
    terminal::table(&["CLUSTER", "POOL", "REPLICAS", "MORE", "WHAT STOPS THE NEXT"], rows)
        + "\n"
        + &remarks.collect::<String>()
}
