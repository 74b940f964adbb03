//! The picture in text. Colour repeats what the characters say, so it reads as well without.

use anstyle::{AnsiColor, Style};
use berth_manifest::printable;

use super::picture::{Host, Memory, Picture};
use crate::{
    pools,
    terminal::{self, BAD, BOLD, DIM, PLAIN, WIDTH, paint},
};

const BAR: usize = 20;
const CAPTION: usize = 15;
const COLOURS: [AnsiColor; 5] =
    [AnsiColor::Cyan, AnsiColor::Magenta, AnsiColor::Green, AnsiColor::Yellow, AnsiColor::Blue];

pub(super) fn draw(picture: &Picture, all_hosts: bool) -> String {
    let zones: Vec<_> =
        picture.zones.iter().map(|zone| (zone, picture.title(zone), picture.excerpt(zone, all_hosts))).collect();
    let names = zones
        .iter()
        .flat_map(|(_, title, (hosts, _))| hosts.iter().map(|host| columns(host.label()) + 3).chain([columns(title)]));
    let name_width = names.max().unwrap_or(0);
    let indent = name_width + BAR + CAPTION + 5;

    let mut text = paint(BOLD, &picture.headline()) + "\n";
    for (zone, title, (hosts, rest)) in &zones {
        let padding = " ".repeat(name_width - columns(title));
        text += &format!("\n{}{padding}  {}  {}\n", paint(BOLD, title), gauge(zone.memory()), zone.caption());
        for (index, host) in hosts.iter().enumerate() {
            let is_last = index + 1 == hosts.len() && rest.is_none();
            let (branch, trunk) = if is_last { ("└─", " ") } else { ("├─", "│") };
            let marks = marks(picture, host, WIDTH.saturating_sub(indent).max(20)).join(&format!("\n{trunk:indent$}"));
            let name = printable(host.label());
            let width = name_width - 3;
            text += format!("{} {name:width$}  {}  {marks}", paint(DIM, branch), gauge(host.memory)).trim_end();
            text.push('\n');
        }
        text.extend(rest.iter().map(|rest| paint(DIM, &format!("└─ {rest}")) + "\n"));
    }

    let rows = picture.pools.iter().enumerate().map(|(index, pool)| {
        let summary = &pool.summary;
        let cells = [
            summary.name.into(),
            summary.cluster_key(),
            format!("{}/{}", pool.running, summary.replicas),
            summary.zones_in_brief(),
        ];
        let key = (colour(index).bold(), pool.key.clone());
        [key].into_iter().chain(cells.map(|cell| (PLAIN, cell))).chain([summary.reason_cell()]).collect()
    });
    text += &format!("\n{}", terminal::table(&["KEY", "POOL", "CLUSTER", "RUNNING", "ZONES", "REASON"], rows));
    text += &pools::remarks(picture.pools.iter().map(|pool| &pool.summary));
    text + "\n" + &paint(DIM, "Machines: A running, a not running yet.  Memory: █ in use, ▒ planned, · free.") + "\n"
}

fn columns(text: &str) -> usize {
    printable(text).chars().count()
}

fn colour(pool: usize) -> Style {
    COLOURS[pool % COLOURS.len()].on_default()
}

fn gauge(memory: Memory) -> String {
    let Some(caption) = memory.caption() else { return " ".repeat(BAR + CAPTION + 1) };
    let (used, planned) = memory.split(BAR);
    format!(
        "{}{}{} {caption:CAPTION$}",
        "█".repeat(used),
        "▒".repeat(planned - used),
        paint(DIM, &"·".repeat(BAR - planned))
    )
}

/// A host's state and machines, in lines of at most `width` columns.
fn marks(picture: &Picture, host: &Host, width: usize) -> Vec<String> {
    let machines = host.machines.iter().map(|mark| match &picture.pools[mark.pool].key {
        key if mark.running => (colour(mark.pool).bold(), key.clone()),
        key => (colour(mark.pool), key.to_lowercase()),
    });
    let trouble = host.trouble().map(|trouble| (BAD, format!("[{trouble}]")));
    let mut lines = Vec::<String>::new();
    let mut taken = 0;
    for (style, mark) in trouble.into_iter().chain(machines) {
        taken += mark.len() + 1;
        match lines.last_mut().filter(|_| taken <= width) {
            Some(line) => line.extend([" ", &paint(style, &mark)]),
            None => {
                lines.push(paint(style, &mark));
                taken = mark.len();
            }
        }
    }
    lines
}
