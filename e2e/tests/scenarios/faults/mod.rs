//! One story of create, scale, roll, drain and delete, told again under each fault. Every telling has a namespace
//! and a manager of its own, and so also shows that managers can split an estate.
//!
//! `FAULTS=all` tells them all. A number is the seed of a sample, and a word picks the faults that have it.

mod saboteur;
mod story;

use berth_lab::Settings;
use futures::{StreamExt, stream};

use self::saboteur::Trouble;
use crate::platform::Platform::{self, KubeVirt, VmOperator};

const SAMPLE: usize = 3;

fn all() -> Vec<(Platform, Trouble)> {
    let on_kubevirt = [
        "clusters",
        "machinedeployments",
        "machinesets",
        "machines",
        "berthclusters",
        "berthmachines",
        "virtualmachinegroups",
        "secrets",
        "nodes",
        "pods",
        "persistentvolumeclaims",
        "persistentvolumes",
        "services",
        "virtualmachines",
        "virtualmachineinstances",
        "virtualmachineinstancemigrations",
    ];
    let on_vm_operator = [
        "berthmachines",
        "persistentvolumeclaims",
        "virtualmachines",
        "virtualmachinegroups",
        "virtualmachinesetresourcepolicies",
    ];
    let on_both = [Trouble::Kills, Trouble::Refusals, Trouble::Expiry, Trouble::Freeze, Trouble::Restart];
    (on_both.into_iter().flat_map(|trouble| [(KubeVirt, trouble), (VmOperator, trouble)]))
        .chain(on_kubevirt.map(|resource| (KubeVirt, Trouble::Lag(resource))))
        .chain(on_vm_operator.map(|resource| (VmOperator, Trouble::Lag(resource))))
        .collect()
}

fn chosen() -> Vec<(Platform, Trouble)> {
    let (mut all, wanted) = (all(), std::env::var("FAULTS").unwrap_or_default());
    if let Ok(seed) = if wanted.is_empty() { Ok(1) } else { wanted.parse() } {
        // The first, a kill at every write, is in every sample.
        fastrand::Rng::with_seed(seed).shuffle(&mut all[1..]);
        all.truncate(SAMPLE);
    } else if wanted != "all" {
        all.retain(|fault| format!("{fault:?}").contains(&wanted));
        assert!(!all.is_empty(), "FAULTS is all, a number, or part of a fault's name, such as Restart");
    }
    all
}

fn with_an_idle_manager(lab: &mut Settings) {
    lab.manager_args = vec!["--namespace=none".into()];
}

scenario!(the_end_is_as_right_as_with_no_fault, "faults", alone with_an_idle_manager, |scene| {
    let tell = async |(number, (platform, trouble))| {
        let outcome = async { story::tell(&scene.beside(&format!("fault{number}")).await?, platform, trouble).await }.await;
        println!("fault{number}: {platform:?} with {trouble:?}: {outcome:?}");
        outcome.err().map(|error| format!("{platform:?} with {trouble:?}: {error:#}"))
    };
    // A restart of the API server hits every namespace, so those tellings come last and alone.
    let (global, local): (Vec<_>, Vec<_>) = chosen().into_iter().enumerate().partition(|(_, (_, trouble))| *trouble == Trouble::Restart);
    let outcomes = stream::iter(local.into_iter().map(tell)).buffer_unordered(8).chain(stream::iter(global).then(tell));
    assert_eq!(outcomes.collect::<Vec<_>>().await.into_iter().flatten().collect::<Vec<_>>(), [""; 0]);
});
