//! Asks the manager for one migration or replacement, follows it, and holds the room that it makes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use berth_api::{BerthMachine, ConditionType, Record};
use berth_fleet::{Evacuation, HeldRoom, Member, Move, Room};
use berth_model::key_of;
use berth_runtime::Server;
use k8s_openapi::jiff::Timestamp;

const POLL: Duration = Duration::from_millis(250);
/// A manager that runs takes a request up, and ends one that is overdue, well within this.
const MANAGERS_DELAY: Duration = Duration::from_secs(90);
/// The manager removes the record just before it writes the machine's new host.
const STATUS_DELAY: Duration = Duration::from_secs(5);

async fn read(server: &Server, member: &Member) -> Result<Option<BerthMachine>> {
    let key = key_of(&*member.machine);
    Ok(server.get(&key.namespace, &key.name).await?)
}

/// From here on the manager carries the move out, whether or not anyone follows it. `record` takes the present and the
/// deadline.
pub(super) async fn request(
    server: &Server,
    member: &Member,
    timeout: Duration,
    record: impl FnOnce(i64, i64) -> Evacuation,
) -> Result<()> {
    let machine = read(server, member).await?.context("its machine is gone")?;
    ensure!(
        Evacuation::of(&machine).is_none_or(|stored| stored.has_failed()),
        "it has begun another move since the plan was made; run the command again"
    );
    let now = Timestamp::now().as_second();
    let record = record(now, now.saturating_add_unsigned(timeout.as_secs()));
    server.update(&machine, Evacuation::patch(Some(&record))).await?;
    Ok(())
}

/// Returns once the machine is gone.
pub(super) async fn follow_replacement(server: &Server, member: &Member, timeout: Duration) -> Result<()> {
    let begun = Instant::now();
    while let Some(machine) = read(server, member).await? {
        if let Some(why) = Evacuation::of(&machine).and_then(|stored| stored.request?.refusal) {
            // The manager drops the record in time if this fails.
            _ = server.update(&machine, Evacuation::patch(None)).await;
            bail!(why);
        }
        ensure!(begun.elapsed() < timeout, "it is still there; see its condition Evacuating");
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// Returns once the VM is on its target, and its room on the host that it has left is free.
pub(super) async fn follow(server: &Server, next: &Move) -> Result<()> {
    let begun = Instant::now();
    let mut ended_at = None;
    loop {
        let machine = read(server, &next.member).await?.context("its machine is gone")?;
        let status = machine.status.clone().unwrap_or_default();
        let is_taken_up =
            status.conditions.iter().any(|condition| condition.type_ == ConditionType::Evacuating.to_string());
        let failure = match Evacuation::of(&machine).and_then(|stored| stored.request) {
            None if status.host.as_deref() == Some(&next.target.node) => return Ok(()),
            None if ended_at.get_or_insert_with(Instant::now).elapsed() < STATUS_DELAY => None,
            None => bail!("the VM has moved or restarted since the plan was made; run the command again"),
            Some(request) if request.refusal.is_some() => request.refusal,
            Some(request) => {
                let is_overdue =
                    Timestamp::now().as_second() > request.until.saturating_add_unsigned(MANAGERS_DELAY.as_secs());
                let is_ignored = !is_taken_up && begun.elapsed() > MANAGERS_DELAY;
                (is_overdue || is_ignored)
                    .then(|| "Berth's manager does not answer; check that it runs, at this version".into())
            }
        };
        if let Some(why) = failure {
            // The manager drops the record in time if this fails.
            _ = server.update(&machine, Evacuation::patch(None)).await;
            bail!(why);
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Keeps the room for its machine for as long as one migration may take, or with `None` lets it go.
pub(super) async fn hold(server: &Server, room: &Room, time: Option<Duration>) -> Result<()> {
    let Some(member) = &room.machine else { return Ok(()) };
    let held = time.map(|time| HeldRoom::new(&room.site, &room.host.node, Timestamp::now(), time));
    let key = key_of(&*member.machine);
    let patched = server.merge::<BerthMachine>(&key.namespace, &key.name, &HeldRoom::patch(held.as_ref())).await;
    patched.map(drop).with_context(|| format!("cannot hold room for {}", member.name))
}
