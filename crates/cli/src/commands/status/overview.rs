//! A large fleet on one screen: its problems, its zones and its clusters.

use std::collections::BTreeMap;

use super::text::{columns, describe, gauge};
use crate::{
    commands::{
        picture::{Legend, Picture, Zone},
        problems::Problem,
    },
    pools::in_brief,
    terminal::{self, BOLD, DIM, PLAIN, Row, counted, paint},
};

const LINES: usize = 60;
const LINES_FOR_PROBLEMS: usize = 32;
const MOST_ZONES: usize = 12;

pub(super) fn draw(headline: &str, picture: &Picture, problems: &[Problem]) -> String {
    let mut lines = first_problems(problems);
    lines.extend([paint(BOLD, headline), String::new()]);
    lines.extend(zones(picture));
    lines.push(String::new());
    let hint = paint(DIM, "--cluster NAME, --host NAME and --all-hosts show the detail.");
    lines.extend(clusters(picture, LINES - lines.len() - 2));
    lines.extend([String::new(), hint]);
    lines.join("\n") + "\n"
}

fn first_problems(problems: &[Problem]) -> Vec<String> {
    let mut lines = Vec::new();
    for (at, problem) in problems.iter().enumerate() {
        let own = describe(problem, 2);
        if lines.len() + own.len() >= LINES_FOR_PROBLEMS {
            lines.push(paint(DIM, &format!("and {}; -o html shows all", counted(problems.len() - at, "more problem"))));
            break;
        }
        lines.extend(own);
    }
    lines.extend((!lines.is_empty()).then(String::new));
    lines
}

/// If there are too many, the fullest.
fn zones(picture: &Picture) -> Vec<String> {
    let mut zones: Vec<_> = picture.zones.iter().collect();
    let share = |zone: &Zone| zone.room().scarcest().map_or(0.0, |gauge| gauge.share());
    if zones.len() > MOST_ZONES {
        zones.sort_by(|one, other| share(other).total_cmp(&share(one)));
        zones.truncate(MOST_ZONES - 1);
    }
    let width = zones.iter().map(|zone| columns(&picture.title(zone))).max().unwrap_or(0);
    let line = |zone: &&Zone| {
        let title = picture.title(zone);
        format!(
            "{}{}  {}  {}",
            paint(BOLD, &title),
            " ".repeat(width - columns(&title)),
            gauge(&zone.room()),
            zone.caption()
        )
    };
    let rest = picture.zones.len() - zones.len();
    zones
        .iter()
        .map(line)
        .chain((rest > 0).then(|| paint(DIM, &format!("and {}", counted(rest, "emptier zone")))))
        .collect()
}

/// Those in trouble first, in at most so many lines.
fn clusters(picture: &Picture, most_lines: usize) -> Vec<String> {
    let mut clusters: Vec<_> = picture.clusters().collect();
    clusters.sort_by_key(|pools| pools.iter().all(|pool| pool.summary.is_placed()));
    let rest = if clusters.len() < most_lines { Vec::new() } else { clusters.split_off(most_lines - 2) };
    let table = terminal::table(&["CLUSTER", "POOLS", "RUNNING", "ZONES", "REASON"], clusters.into_iter().map(row));
    let rest = (!rest.is_empty()).then(|| paint(DIM, &format!("and {}", counted(rest.len(), "more cluster"))));
    table.lines().map(String::from).chain(rest).collect()
}

fn row(pools: &[Legend]) -> Row {
    let running: usize = pools.iter().map(|pool| pool.running).sum();
    let wanted: u64 = pools.iter().map(|pool| u64::from(pool.summary.replicas)).sum();
    let mut zones = BTreeMap::new();
    pools
        .iter()
        .flat_map(|pool| &pool.summary.zones)
        .for_each(|(zone, count)| *zones.entry(*zone).or_default() += count);
    let worst = pools.iter().find(|pool| !pool.summary.is_placed()).unwrap_or(&pools[0]);
    let cells = [
        worst.summary.cluster_key(),
        pools.len().to_string(),
        format!("{running}/{wanted}"),
        in_brief(&zones, "zones"),
    ];
    cells.into_iter().map(|cell| (PLAIN, cell)).chain([worst.summary.reason_cell()]).collect()
}
