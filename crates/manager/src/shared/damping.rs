//! Tells a zone that is lost, or keeps failing, from one that blinked.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use berth_fleet::ZoneId;

struct Trouble {
    began: Instant,
    last_dead: Instant,
    is_dead: bool,
}

/// Zones in which every host is down, or was a short while ago.
#[derive(Default)]
pub(crate) struct Damping {
    troubles: BTreeMap<ZoneId, Trouble>,
    withdrawn: BTreeSet<ZoneId>,
}

impl Damping {
    /// Takes the zones that are dead now, and returns when the passing of time would next change a verdict.
    pub(crate) fn observe(&mut self, dead: &BTreeSet<ZoneId>, now: Instant, delay: Duration) -> Option<Duration> {
        for (zone, trouble) in &mut self.troubles {
            // It was dead up to this moment even if it has just come back.
            if std::mem::replace(&mut trouble.is_dead, dead.contains(zone)) || trouble.is_dead {
                trouble.last_dead = now;
            }
        }
        for zone in dead {
            self.troubles.entry(zone.clone()).or_insert(Trouble { began: now, last_dead: now, is_dead: true });
        }
        self.troubles.retain(|_, trouble| trouble.is_dead || now < trouble.last_dead + delay);
        let has_lasted = |trouble: &Trouble| trouble.last_dead >= trouble.began + delay;
        self.withdrawn =
            self.troubles.iter().filter(|(_, trouble)| has_lasted(trouble)).map(|(zone, _)| zone.clone()).collect();
        let deadline = |trouble: &Trouble| {
            if trouble.is_dead { (!has_lasted(trouble)).then_some(trouble.began) } else { Some(trouble.last_dead) }
        };
        self.troubles.values().filter_map(deadline).min().map(|from| (from + delay).saturating_duration_since(now))
    }

    /// Zones that get no new machines: from the moment that they die, until they have been up for the delay.
    pub(crate) fn unstable(&self) -> BTreeSet<ZoneId> {
        self.troubles.keys().cloned().collect()
    }

    /// Those of them whose trouble has outlasted the delay. They are no longer failure domains.
    pub(crate) fn withdrawn(&self) -> &BTreeSet<ZoneId> {
        &self.withdrawn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blink_is_unstable_and_only_lasting_trouble_is_withdrawn() {
        // One letter a second, with a delay of three. In: d for dead. Out: s for avoided as unstable, w for withdrawn too.
        for (health, expected) in [(".d.....", ".ssss.."), ("ddddd....", "ssswwwww."), ("d.d.d.d....", "ssswwwwwww.")] {
            let mut damping = Damping::default();
            let start = Instant::now();
            let zone = ZoneId::default();
            let verdict = |(second, health): (u64, char)| {
                let dead = (health == 'd').then(|| zone.clone()).into_iter().collect();
                damping.observe(&dead, start + Duration::from_secs(second), Duration::from_secs(3));
                [('w', damping.withdrawn().len()), ('s', damping.unstable().len())]
                    .iter()
                    .find(|(_, count)| *count > 0)
                    .map_or('.', |(letter, _)| *letter)
            };
            assert_eq!((0..).zip(health.chars()).map(verdict).collect::<String>(), expected, "{health}");
        }
    }
}
