//! The picture in text. Colour repeats what the characters say, so it reads as well without.

use anstyle::{AnsiColor, Style};
use berth_manifest::printable;

use crate::{
    commands::{
        gauges::Room,
        picture::{Host, Picture},
        problems::Problem,
    },
    terminal::{self, BAD, BOLD, DIM, PLAIN, WARNING, WIDTH, paint, wrap},
};

const BAR: usize = 20;
const CAPTION: usize = 15;
/// This leaves room for a problem's sign before a line, and for an ellipsis after it.
const PROBLEM_WIDTH: usize = WIDTH - 6;
const COLOURS: [AnsiColor; 5] =
    [AnsiColor::Cyan, AnsiColor::Magenta, AnsiColor::Green, AnsiColor::Yellow, AnsiColor::Blue];

/// With `names_machines`, a table of the machines stands in place of that of the pools.
pub(super) fn draw(headline: &str, picture: &Picture, problems: &[Problem], names_machines: bool) -> String {
    let zones: Vec<_> = picture.zones.iter().map(|zone| (zone, picture.title(zone))).collect();
    let names = zones
        .iter()
        .flat_map(|(zone, title)| zone.hosts.iter().map(|host| columns(host.label()) + 3).chain([columns(title)]));
    let name_width = names.max().unwrap_or(0);
    let indent = name_width + BAR + CAPTION + 5;

    let mut text: String = problems.iter().map(|problem| describe(problem, usize::MAX).join("\n") + "\n\n").collect();
    text += &(paint(BOLD, headline) + "\n");
    for (zone, title) in &zones {
        let padding = " ".repeat(name_width - columns(title));
        text += &format!("\n{}{padding}  {}  {}\n", paint(BOLD, title), gauge(&zone.room()), zone.caption());
        for (index, host) in zone.hosts.iter().enumerate() {
            let (branch, trunk) = if index + 1 == zone.hosts.len() { ("└─", " ") } else { ("├─", "│") };
            let marks = marks(picture, host, WIDTH.saturating_sub(indent).max(20)).join(&format!("\n{trunk:indent$}"));
            let name = printable(host.label());
            let width = name_width - 3;
            text += format!("{} {name:width$}  {}  {marks}", paint(DIM, branch), gauge(&host.room)).trim_end();
            text.push('\n');
        }
    }
    let table = if names_machines { machines(picture) } else { pools(picture) };
    let legend = "Machines: A running, a not seen running.  Scarcest resource: █ in use, ▒ planned, · free.";
    format!("{text}\n{table}\n{}\n", paint(DIM, legend))
}

/// A problem's heading, cause and next move, each cut to so many lines.
pub(super) fn describe(problem: &Problem, most_lines: usize) -> Vec<String> {
    let (sign, style) = if problem.needs_person { ("!", BAD.bold()) } else { ("-", WARNING) };
    let next = format!("Next: {}", problem.next);
    let heading = problem.heading();
    let parts = [(style, heading.as_str()), (PLAIN, problem.cause()), (DIM, first_sentences(&next, most_lines))];
    let mut lines = Vec::new();
    for (style, part) in parts.iter().filter(|(_, part)| !part.is_empty()) {
        let wrapped = wrap(part, PROBLEM_WIDTH);
        for (at, line) in wrapped.iter().enumerate().take(most_lines) {
            let margin = if lines.is_empty() { sign } else { " " };
            let ellipsis = if at + 1 == most_lines && wrapped.len() > most_lines { " ..." } else { "" };
            lines.push(paint(*style, &format!("{margin} {line}{ellipsis}")));
        }
    }
    lines
}

/// As many as fit in so many lines, and at least one. Advice that breaks off before its "unless" would mislead.
fn first_sentences(mut text: &str, most_lines: usize) -> &str {
    while wrap(text, PROBLEM_WIDTH).len() > most_lines
        && let Some(stop) = text.rfind(". ")
    {
        text = &text[..=stop];
    }
    text
}

fn machines(picture: &Picture) -> String {
    let hosts = picture.zones.iter().flat_map(|zone| &zone.hosts);
    let rows = hosts.flat_map(|host| host.machines.iter().map(move |mark| (host, mark))).map(|(host, mark)| {
        let pool = &picture.pools[mark.pool];
        let name = mark.member.map_or("(not made yet)", |member| &member.name);
        let state = if mark.running { "running" } else { "not seen running" };
        let cells = [host.label(), &pool.summary.cluster_key(), pool.summary.name, name, state]
            .map(|cell| (PLAIN, cell.to_owned()));
        [(colour(mark.pool).bold(), pool.key.clone())].into_iter().chain(cells).collect()
    });
    terminal::table(&["KEY", "HOST", "CLUSTER", "POOL", "MACHINE", "STATE"], rows)
}

fn pools(picture: &Picture) -> String {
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
    terminal::table(&["KEY", "POOL", "CLUSTER", "RUNNING", "ZONES", "REASON"], rows)
}

pub(super) fn columns(text: &str) -> usize {
    printable(text).chars().count()
}

fn colour(pool: usize) -> Style {
    COLOURS[pool % COLOURS.len()].on_default()
}

pub(super) fn gauge(room: &Room) -> String {
    let Some(gauge) = room.scarcest() else { return " ".repeat(BAR + CAPTION + 1) };
    let caption = printable(&gauge.caption());
    let (used, planned) = gauge.split(BAR);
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
