//! How many more machines would start.

use berth_placement::*;
use fastrand::Rng;

use crate::{builders::*, random};

fn more(input: &Input, at: usize) -> (u32, String) {
    let (count, refusal) = Capacity::after(input, &checked(input)).unwrap().more(at).unwrap();
    (count, refusal.to_string())
}

#[test]
fn it_equals_exhaustive_search() {
    let mut asked = 0;
    let mut rearranged = 0;
    for seed in 0..1500 {
        let input = random::plain(&mut Rng::with_seed(seed), 5, 3, 3);
        let plan = checked(&input);
        if plan.pools.iter().any(|pool| pool.batches[0].refusal.is_some()) {
            continue;
        }
        let places =
            |pool| slots(&plan, &Pool::clone(pool).id.name).into_iter().map(move |slot| (pool, slot.zone.as_str()));
        for (at, pool) in input.pools.iter().enumerate() {
            let others: Vec<_> = input.pools.iter().filter(|other| other.id != pool.id).flat_map(places).collect();
            let is_apart = |other: &Pool| other.apart_from.contains(&pool.id) || pool.apart_from.contains(&other.id);
            let is_open = |zone: &str| {
                zone_of(&plan, &pool.id.name).is_none_or(|own| own == zone)
                    && !others.iter().any(|(other, theirs)| is_apart(other) && *theirs == zone)
            };
            let shape = &pool.batches[0].shape;
            let mut most = 0;
            any_placement(&mut input.hosts.clone().unwrap(), &others, &mut |hosts| {
                let open = hosts.iter().filter(|host| is_open(host.zone(ZONE)));
                most = open
                    .map(|host| space(host, shape).min(shape.max_per_host.unwrap_or(u32::MAX)))
                    .sum::<u32>()
                    .max(most);
                false
            });
            let mut capacity = Capacity::after(&input, &plan).unwrap();
            assert_eq!(capacity.more(at).unwrap().0, most - pool.batches[0].count, "seed {seed}, pool {at}");
            (asked, rearranged) =
                (asked + 1, rearranged + u32::from(capacity.count(at) < most - pool.batches[0].count));
        }
    }
    assert!(asked > 500 && rearranged > 10, "{asked} were asked, and {rearranged} needed other hosts");
}

#[test]
fn under_every_kind_of_rule_that_many_more_are_planned() {
    let mut grown = 0;
    for seed in 0..5000 {
        let mut input = random::intricate(&mut Rng::with_seed(seed));
        input.pools.iter_mut().flat_map(|pool| &mut pool.batches).for_each(|batch| batch.count = 0);
        let at = seed as usize % input.pools.len();
        let plan = checked(&input);
        let more = Capacity::after(&input, &plan).unwrap().more(at).unwrap().0;
        // The plan does not know the failure domains that a control plane's next Machines will be given.
        if input.pools[at].control_plane {
            continue;
        }
        input.pools[at].batches[0].count = more;
        let whole = |input: &Input| checked(input).pool(&input.pools[at].id).unwrap().batches[0].refusal.is_none();
        assert!(whole(&input), "seed {seed}: {more} do not fit");
        if input.pools[at].batches[0].shape.hard_spread.len() < 2 {
            input.pools[at].batches[0].count += 1;
            assert!(!whole(&input), "seed {seed}: more than {more} fit");
        }
        grown += u32::from(more > 0);
    }
    assert!(grown > 500, "only {grown} could grow");
}

#[test]
fn it_says_what_stops_the_next() {
    let hosts = || [host("h1", "a", 10), host("h2", "a", 7), host("h3", "b", 4)];
    let spread = HardSpread { key: ZONE.into(), max_skew: 1, ..HardSpread::default() };
    let control_plane = Pool { control_plane: true, ..zoned(pool("cp", 1, 2), Zoning::Spread) };
    for (pool, count, why) in [
        (pool("web", 1, 3), 4, "needs 3Gi of memory; the emptiest of 2 eligible hosts in a, h1, has 1Gi left"),
        (pool("web", 0, 11), 0, "needs 11Gi of memory; the largest of 3 eligible hosts, h1, has 10Gi in all"),
        (
            shaped(pool("web", 1, 1), |shape| shape.max_per_host = Some(2)),
            3,
            "each of 2 eligible hosts with room in a is at the limit of 2 per host",
        ),
        (
            shaped(zoned(pool("web", 2, 2), Zoning::Spread), |shape| shape.hard_spread = vec![spread]),
            3,
            "each of 3 eligible hosts with room would exceed maxSkew 1 on zone",
        ),
        (control_plane, 3, "needs 2Gi of memory; the only eligible host in b, h3, has 0 left"),
    ] {
        assert_eq!(more(&input(hosts(), [pool]), 0), (count, why.into()));
    }
}
