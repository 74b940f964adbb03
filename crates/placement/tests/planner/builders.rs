use berth_placement::*;
use berth_planted::check;

pub(crate) const ZONE: &str = "zone";
pub(crate) const GI: i64 = 1 << 30;

pub(crate) fn host(name: &str, zone: &str, gib: i64) -> Host {
    let labels = Labels::from([(HOSTNAME.into(), name.into()), (ZONE.into(), zone.into())]);
    let allocatable = Resources::from([("memory", gib * GI), ("cpu", 64_000)]);
    Host { id: name.into(), labels: labels.into(), allocatable, ..Host::default() }
}

pub(crate) fn labelled(mut host: Host, key: &str, value: &str) -> Host {
    std::sync::Arc::make_mut(&mut host.labels).insert(key.into(), value.into());
    host
}

pub(crate) fn id(name: &str) -> PoolId {
    PoolId { namespace: "default".into(), cluster: "oak".into(), name: name.into(), kind: "MachineDeployment".into() }
}

pub(crate) fn pool(name: &str, count: u32, gib: i64) -> Pool {
    let shape = Shape { request: Resources::from([("memory", gib * GI), ("cpu", 1000)]), ..Shape::default() };
    Pool {
        id: id(name),
        zone_key: ZONE.into(),
        batches: vec![Batch { count, shape, ..Batch::default() }],
        ..Pool::default()
    }
}

pub(crate) fn edit<T>(mut value: T, change: impl FnOnce(&mut T)) -> T {
    change(&mut value);
    value
}

pub(crate) fn shaped(pool: Pool, change: impl FnOnce(&mut Shape)) -> Pool {
    edit(pool, |pool| change(&mut pool.batches[0].shape))
}

pub(crate) fn zoned(pool: Pool, zoning: Zoning) -> Pool {
    Pool { zoning, ..pool }
}

pub(crate) fn member(id: &str, revision: &str, zone: &str, host: &str) -> Member {
    Member { id: id.into(), revision: revision.into(), zone: zone.into(), host: Some(host.into()) }
}

/// The room of a member that has yet to start.
pub(crate) fn reserved(member: &Member, gib: i64) -> Reservation {
    let request = Resources::from([("memory", gib * GI)]);
    Reservation { machine: member.id.clone(), host: member.host.clone().unwrap(), request, ..Reservation::default() }
}

pub(crate) fn input(hosts: impl IntoIterator<Item = Host>, pools: impl IntoIterator<Item = Pool>) -> Input {
    Input {
        hosts: Some(hosts.into_iter().collect()),
        pools: pools.into_iter().collect(),
        can_pin: true,
        ..Input::default()
    }
}

#[track_caller]
pub(crate) fn checked(input: &Input) -> Plan {
    let plan = plan(input);
    assert_eq!(check(input, &plan), [], "{input:#?}\n{plan:#?}");
    plan
}

pub(crate) fn slots<'a>(plan: &'a Plan, pool: &str) -> Vec<&'a Slot> {
    plan.pools
        .iter()
        .filter(|plan| plan.id.name == pool)
        .flat_map(|plan| &plan.batches)
        .flat_map(|batch| &batch.slots)
        .collect()
}

pub(crate) fn placed(plan: &Plan) -> usize {
    plan.pools.iter().flat_map(|pool| &pool.batches).map(|batch| batch.slots.len()).sum()
}

pub(crate) fn zone_of<'a>(plan: &'a Plan, pool: &str) -> Option<&'a str> {
    plan.pools.iter().find(|plan| plan.id.name == pool)?.zone.as_deref()
}

pub(crate) fn per_host<const N: usize>(plan: &Plan, pool: &str, hosts: [&str; N]) -> [usize; N] {
    hosts.map(|host| slots(plan, pool).iter().filter(|slot| slot.host == Some(host.into())).count())
}

/// How many more machines of `shape` fit in the host's resources.
pub(crate) fn space(host: &Host, shape: &Shape) -> u32 {
    let fits = shape.request.iter().map(|(name, amount)| (host.allocatable.get(name) - host.used.get(name)) / amount);
    if berth_placement::admits(shape, host) { fits.min().unwrap().max(0) as u32 } else { 0 }
}

/// Calls `visit` with the hosts as they are after each way of placing `machines`, until it returns true. A machine is a
/// pool and a zone. A host's `used` counts each pool's machines under the pool's name.
pub(crate) fn any_placement(
    hosts: &mut [Host],
    machines: &[(&Pool, &str)],
    visit: &mut dyn FnMut(&[Host]) -> bool,
) -> bool {
    let Some(((pool, zone), rest)) = machines.split_first() else { return visit(hosts) };
    let shape = &pool.batches[0].shape;
    (0..hosts.len()).any(|at| {
        let host = &mut hosts[at];
        let is_below_limit = shape.max_per_host.is_none_or(|limit| host.used.get(&pool.id.name) < limit.into());
        if host.zone(ZONE) != *zone || space(host, shape) == 0 || !is_below_limit {
            return false;
        }
        let before = host.used.clone();
        host.used.add_all(&shape.request);
        host.used.add(&pool.id.name, 1);
        let is_done = any_placement(hosts, rest, visit);
        hosts[at].used = before;
        is_done
    })
}

pub(crate) fn quota() -> AllowanceId {
    AllowanceId::Quota { site: "".into(), quota: "ResourceQuota shop/all".into(), resource: "requests.memory".into() }
}

/// One that its class can provision anywhere.
pub(crate) fn new_disk(class: &str, size: i64) -> Disk {
    Disk { unbound: Some(VolumeRequest { class: class.into(), size, ..VolumeRequest::default() }), ..Disk::default() }
}
