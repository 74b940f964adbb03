//! Where is everything now?

mod overview;
mod svg;
mod text;

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use berth_fleet::Mode;
use serde::Serialize;

use super::{
    Answer,
    host_choice::chosen,
    page::Page,
    picture::Picture,
    problems::{self, Problem},
};
use crate::{
    terminal::{self, BAD, Format, paragraph},
    world::{Selection, World},
};

const EXAMPLES: &str = "\
Examples:
  berth status -A --watch
  berth status -A --host east-1
  berth status -A -o html > fleet.html
  berth status -f examples/fleet.yaml -o svg > fleet.svg";

/// The least time between two readings of a watch.
const PAUSE: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// How to draw the fleet
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Medium,
    /// Draw every host, even in a large fleet
    #[arg(long)]
    all_hosts: bool,
    /// Draw only this host, or those with this label, and name their machines. Repeatable
    #[arg(long = "host", value_name = "HOST|KEY=VALUE", conflicts_with = "all_hosts")]
    hosts: Vec<String>,
    /// Keep it current, until interrupted
    #[arg(short, long, conflicts_with = "files")]
    watch: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Medium {
    Table,
    Json,
    Yaml,
    Svg,
    Html,
}

#[derive(Serialize)]
struct Report<'a> {
    problems: &'a [Problem],
    #[serde(flatten)]
    picture: &'a Picture<'a>,
}

pub(crate) async fn run(selection: &Selection, options: &Options) -> Result<Answer> {
    ensure!(!options.watch || options.output == Medium::Table, "--watch draws only the table; remove -o");
    let (mut shown, answer) = draw(&World::load(selection).await?, options)?;
    if !options.watch {
        return terminal::print(&shown).map(|()| answer);
    }
    let mut pause = PAUSE;
    loop {
        let mut stdout = io::stdout();
        // This is what fails once a reader has gone, which ends the watch.
        if stdout.write_all(if stdout.is_terminal() { CLEAR_SCREEN } else { "\n" }.as_bytes()).is_err() {
            return Ok(Answer::AllIsWell);
        }
        terminal::print(&shown)?;
        shown = loop {
            tokio::time::sleep(pause).await;
            let asked = Instant::now();
            let drawn = World::reload(selection).await.and_then(|world| draw(&world, options));
            // A large fleet takes long to read, and its API servers should not be kept at that.
            pause = PAUSE.max(asked.elapsed() * 2);
            let now = drawn
                .map_or_else(|error| paragraph(BAD, &format!("Cannot read the fleet: {error:#}"), 2), |(text, _)| text);
            if now != shown {
                break now;
            }
        };
    }
}

fn draw(world: &World, options: &Options) -> Result<(String, Answer)> {
    let regions = world.plan(Mode::Reconcile);
    let problems = problems::find(world, &regions);
    let mut picture = Picture::of(&regions);
    let headline = picture.headline();
    let is_drawing = matches!(options.output, Medium::Table | Medium::Svg);
    let is_narrowed = !options.hosts.is_empty() || world.view.cluster.is_some();
    let is_overview = picture.is_large() && !options.all_hosts && !is_narrowed;
    if !options.hosts.is_empty() {
        let hosts = chosen(&regions, &options.hosts)?;
        picture.keep_hosts(|host| host.id.is_some_and(|id| hosts.contains(id)));
    } else if is_drawing && is_narrowed && picture.is_large() && !options.all_hosts {
        picture.keep_hosts(|host| !host.machines.is_empty());
    }
    let report = Report { problems: &problems, picture: &picture };
    let drawn = match options.output {
        Medium::Table if is_overview => overview::draw(&headline, &picture, &problems),
        Medium::Table => text::draw(&headline, &picture, &problems, !options.hosts.is_empty()),
        Medium::Svg => svg::draw(&headline, &picture, is_overview),
        Medium::Html => Page::new(headline, &picture, &problems, &regions).html()?,
        Medium::Json => terminal::serialize(Format::Json, &report, String::new)?,
        Medium::Yaml => terminal::serialize(Format::Yaml, &report, String::new)?,
    };
    Ok((drawn, Answer::well_if(problems.iter().all(|problem| !problem.needs_person))))
}
