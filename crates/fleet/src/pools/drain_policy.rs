//! What a pool lets a host drain do to it. These are annotations, so that changing one rolls nothing.

use berth_api::{
    Finding, PoolKind, Reason,
    capi::{Cluster, Machine},
    did_you_mean, keys,
};
use berth_model::namespace_of;
use kube::{Resource, ResourceExt};

use super::{management::Management, member::pool_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct DrainPolicy {
    /// A machine is taken down only while fewer than this many are down.
    pub max_unavailable: u32,
    pub replace: Replace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Replace {
    /// Once the successor has a place, and if no data disk would be deleted.
    WhenSafe,
    Always,
    Never,
}

impl Default for DrainPolicy {
    fn default() -> Self {
        Self { max_unavailable: 1, replace: Replace::WhenSafe }
    }
}

impl DrainPolicy {
    /// A setting that cannot be read is not guessed at, since it may have been meant to forbid.
    pub(crate) fn of(object: &impl Resource, replicas: u32) -> Result<Self, Finding> {
        let written = |key: &str| object.annotations().get(key).map(|text| text.trim());
        let invalid = |key: &str, text: &str, advice: &str| {
            let text: String = text.chars().take(40).collect();
            Reason::InvalidDrainSetting.because(format!("the annotation {key} is {text:?}; {advice}"))
        };
        let mut policy = Self::default();
        if let Some(text) = written(keys::DRAIN_MAX_UNAVAILABLE) {
            let advice = "write a number or a percentage, such as 2 or 25%";
            policy.max_unavailable =
                count(text, replicas).ok_or_else(|| invalid(keys::DRAIN_MAX_UNAVAILABLE, text, advice))?;
        }
        policy.replace = match written(keys::DRAIN_REPLACE) {
            None | Some("WhenSafe") => Replace::WhenSafe,
            Some("Always") => Replace::Always,
            Some("Never") => Replace::Never,
            Some(text) => {
                let guess = did_you_mean(text, ["WhenSafe", "Always", "Never"]);
                return Err(invalid(keys::DRAIN_REPLACE, text, &format!("write WhenSafe, Always or Never{guess}")));
            }
        };
        Ok(policy)
    }
}

impl Management {
    /// Whether the user has said that a Machine's data disks may go: its pool has `drain-replace: Always`, or the pool
    /// or the Cluster is being deleted.
    pub fn is_data_expendable(&self, cluster: &Cluster, owner: &Machine) -> bool {
        let namespace = namespace_of(cluster);
        let of_pool = match pool_of(cluster, owner) {
            (PoolKind::ControlPlane, _) => self.control_planes.of(cluster).map(|pool| gives_up_data(&**pool)),
            (PoolKind::MachineDeployment, name) => {
                self.deployments.get(namespace, name).map(|pool| gives_up_data(&**pool))
            }
            (PoolKind::MachineSet, name) => self.sets.get(namespace, name).map(|pool| gives_up_data(&**pool)),
            _ => None,
        };
        cluster.metadata.deletion_timestamp.is_some() || of_pool == Some(true)
    }
}

fn gives_up_data(pool: &impl Resource) -> bool {
    let replaces_always = DrainPolicy::of(pool, 0).is_ok_and(|policy| policy.replace == Replace::Always);
    replaces_always || pool.meta().deletion_timestamp.is_some()
}

/// A percentage is rounded down, but only 0% allows none.
fn count(text: &str, replicas: u32) -> Option<u32> {
    let Some(percent) = text.strip_suffix('%') else { return text.parse().ok() };
    let percent = percent.parse::<u64>().ok().filter(|percent| *percent <= 100)?;
    Some(((percent * u64::from(replicas) / 100) as u32).max((percent > 0).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_a_number_or_a_percentage_of_ten_replicas() {
        let readable = [("2", 2), ("0", 0), ("25%", 2), ("1%", 1), ("0%", 0), ("100%", 10)];
        readable.into_iter().for_each(|(text, expected)| assert_eq!(count(text, 10), Some(expected), "{text}"));
        for text in ["", "-1", "1.5", "two", "101%", "%", "99999999999"] {
            assert_eq!(count(text, 10), None, "{text}");
        }
    }
}
