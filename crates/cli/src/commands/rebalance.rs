//! Which few migrations restore the spread, or let waiting machines start?

use anyhow::{Context, Result, anyhow, ensure};
use berth_fleet::{HostNames, Mode, Move, Policy, Room, Tenant, make_room, moves_under_way, rebalance, uneven_pools};
use berth_runtime::{RequestError, Server};
use serde::Serialize;

use super::{
    Answer, migration,
    moves::Entry,
    rezoning::{self, Uneven},
};
use crate::{
    pools::Summary,
    terminal::{self, Format, counted, progress},
    world::{Region, Selection, World},
};

const EXAMPLES: &str = "\
Examples:
  berth rebalance -A
  berth rebalance --cluster oak --apply --max-moves 3
  berth rebalance -A --make-room --apply
  berth rebalance --cluster oak --replace --apply";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// Make room for machines that wait, and leave the spread as it is
    #[arg(long)]
    make_room: bool,
    /// Even Spread pools over their zones, by replacing machines, and migrate nothing
    #[arg(long, conflicts_with = "make_room")]
    replace: bool,
    /// Even the load of hosts that differ by this many percentage points or more
    #[arg(long, value_name = "POINTS", default_value = "10", value_parser = clap::value_parser!(u32).range(1..=100))]
    min_gain: u32,
    /// Have the manager carry the moves out, one at a time
    #[arg(long, conflicts_with = "files")]
    apply: bool,
    /// With --apply, stop after this many moves
    #[arg(long, value_name = "COUNT", default_value = "10")]
    max_moves: usize,
    /// With --apply, stop at a move that takes longer than this, and cancel it if it is a migration
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    timeout: kube::core::Duration,
    /// How to print the moves
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Default, Serialize)]
struct Report {
    moves: Vec<Entry>,
    /// With `--make-room`, the machines that get a place.
    #[serde(skip_serializing_if = "Option::is_none")]
    starts: Option<Vec<Start>>,
    /// The Spread pools whose zones no migration can even.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    uneven: Vec<Uneven>,
}

#[derive(Serialize)]
struct Start {
    namespace: String,
    cluster: String,
    pool: String,
    machine: Option<String>,
    host: String,
}

/// What there is to do as things stand.
#[derive(Default)]
struct Survey {
    /// While there are some nothing else is proposed, since the room that they free is not known to be free.
    under_way: Vec<Move>,
    moves: Vec<Move>,
    rooms: Vec<Room>,
    /// The moves that are under way, and then the others.
    report: Report,
    /// With `--make-room`, the machines for which no room can be made.
    left_waiting: usize,
}

pub(crate) async fn run(selection: &Selection, world: &World, options: &Options) -> Result<Answer> {
    if options.replace {
        let limits = options.apply.then(|| (options.max_moves, options.timeout.into()));
        return rezoning::run(selection, world, limits, options.output).await;
    }
    let mut survey = Survey::of(world, options);
    let mut outcome = Ok(());
    if let Some(server) = world.server.as_ref().filter(|_| options.apply) {
        outcome = tokio::select! {
            outcome = apply(selection, server, &mut survey, options) => outcome,
            _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted; run the command again to go on")),
        };
    }
    let Survey { report, left_waiting, .. } = survey;
    terminal::report(options.output, &report, || {
        let zones = report.uneven.iter().map(|pool| pool.text("Add --replace to mend that by replacing machines."));
        text(&report, options.apply, left_waiting) + &String::from_iter(zones)
    })?;
    if let Err(failure) = &outcome {
        terminal::fail(failure);
    }
    Ok(Answer::well_if(outcome.is_ok() && left_waiting == 0))
}

impl Survey {
    fn of(world: &World, options: &Options) -> Self {
        let is_shown = |tenant: &Tenant| world.view.shows(tenant.namespace(), tenant.name());
        // An earlier run that was interrupted may have left its holds.
        let regions =
            world.plan_under(Mode::Reconcile, |policy| Policy { keeps_held_room: !options.make_room, ..policy });
        let mut survey = Self::default();
        for Region { outcome, .. } in &regions {
            let found = moves_under_way(outcome, is_shown);
            survey.report.moves.extend(found.iter().map(|next| Entry::of_migration(next, &outcome.host_names, true)));
            survey.under_way.extend(found);
        }
        survey.report.starts = options.make_room.then(Vec::new);
        if !survey.under_way.is_empty() {
            return survey;
        }
        for Region { outcome, .. } in &regions {
            let rooms = if options.make_room { make_room(outcome, is_shown) } else { Vec::new() };
            let moves = match options.make_room {
                true => rooms.iter().flat_map(|room| room.moves.clone()).collect(),
                false => rebalance(outcome, is_shown, options.min_gain),
            };
            survey.report.moves.extend(moves.iter().map(|next| Entry::of_migration(next, &outcome.host_names, false)));
            if let Some(starts) = &mut survey.report.starts {
                starts.extend(rooms.iter().map(|room| Start::new(room, &outcome.host_names)));
            }
            if !options.make_room {
                survey.report.uneven.extend(uneven_pools(outcome, is_shown).iter().map(Uneven::of));
            }
            survey.moves.extend(moves);
            survey.rooms.extend(rooms);
        }
        if options.make_room {
            let summaries = regions.iter().flat_map(Region::pools).map(Summary::of);
            let waiting: usize = summaries.map(|pool| pool.replicas.saturating_sub(pool.placed) as usize).sum();
            survey.left_waiting = waiting.saturating_sub(survey.rooms.len());
        }
        survey
    }
}

impl Start {
    fn new(Room { pool, machine, host, .. }: &Room, names: &HostNames) -> Self {
        Self {
            namespace: pool.namespace.clone(),
            cluster: pool.cluster.clone(),
            pool: pool.name.clone(),
            machine: machine.as_ref().map(|member| member.name.clone()),
            host: names.show(host).into(),
        }
    }
}

/// Later moves may count on earlier ones, so a failure ends the run.
async fn apply(selection: &Selection, server: &Server, survey: &mut Survey, options: &Options) -> Result<()> {
    while !survey.under_way.is_empty() {
        for next in &survey.under_way {
            carry_out(server, next, &mut survey.report, options).await?;
        }
        let done = std::mem::take(&mut survey.report.moves);
        *survey = Survey::of(&World::load(selection).await?, options);
        survey.report.moves.splice(..0, done);
    }
    let Survey { moves, rooms, report, .. } = survey;
    if !options.make_room {
        for next in moves.iter().take(options.max_moves) {
            carry_out(server, next, report, options).await?;
        }
        return Ok(());
    }
    let mut needed = 0;
    for served in rooms.chunk_by(|_, next| next.moves.is_empty()) {
        // Room that cannot be finished within `--max-moves` is not begun.
        needed += served[0].moves.len();
        let host = &served[0].host.node;
        ensure!(needed <= options.max_moves, "room on {host} takes {needed} migrations in all; raise --max-moves");
        if let Err(failure) = clear(server, served, report, options).await {
            for room in served {
                // It lapses by itself if this fails too.
                _ = migration::hold(server, room, None).await;
            }
            return Err(failure);
        }
    }
    Ok(())
}

/// Makes the moves of the first of `rooms`, which serve them all. Each move renews the holds.
async fn clear(server: &Server, rooms: &[Room], report: &mut Report, options: &Options) -> Result<()> {
    for next in &rooms[0].moves {
        for room in rooms {
            migration::hold(server, room, Some(options.timeout.into())).await?;
        }
        carry_out(server, next, report, options).await?;
    }
    Ok(())
}

/// `next` is the first move of the report that has not been made.
async fn carry_out(server: &Server, next: &Move, report: &mut Report, options: &Options) -> Result<()> {
    let Some(entry) = report.moves.iter_mut().find(|entry| !entry.applied) else { return Ok(()) };
    let _progress = progress(&format!("migrating {} to {}", entry.machine, entry.to));
    let failed = format!("{} did not move to {}", entry.machine, entry.to);
    if !std::mem::replace(&mut entry.under_way, true) {
        let asked =
            migration::request(server, &next.member, options.timeout.into(), |now, until| next.request(now, until))
                .await;
        asked.inspect_err(|_| entry.under_way = false).context(failed.clone())?;
    }
    let followed = migration::follow(server, next).await;
    entry.applied = followed.is_ok();
    // When the server does not answer, the manager may still be at work.
    entry.under_way = followed.as_ref().is_err_and(|error| error.is::<RequestError>());
    followed.context(failed)
}

fn text(Report { moves, starts, .. }: &Report, was_applied: bool, left_waiting: usize) -> String {
    let left = match left_waiting {
        0 => String::new(),
        count => format!("Found no migrations that make room for {}.\n", counted(count, "waiting machine")),
    };
    match starts {
        _ if !moves.is_empty() => {}
        None => return "No migration would make any pool more even, nor the hosts' load.\n".into(),
        Some(_) if left_waiting == 0 => return "No machine waits for room.\n".into(),
        Some(_) => return left,
    }
    let rows = moves.iter().map(|entry| entry.row("moved"));
    let migrations = counted(moves.len(), "migration");
    let gain = match starts {
        None => "even out the hosts".into(),
        Some(starts) => format!("let {} start", counted(starts.len(), "machine")),
    };
    let under_way = moves.iter().filter(|entry| entry.under_way).count();
    let summary = match was_applied {
        _ if under_way > 0 => {
            format!(
                "The manager goes on with {}. Run with --apply to follow that, and go on.",
                counted(under_way, "migration")
            )
        }
        false => format!("{migrations} would {gain}. Add --apply to carry that out."),
        true => format!("Carried out {} of {migrations}.", moves.iter().filter(|entry| entry.applied).count()),
    };
    format!("{}\n{summary}\n{left}", terminal::table(&["CLUSTER", "POOL", "MACHINE", "FROM", "TO", "STATE"], rows))
}
