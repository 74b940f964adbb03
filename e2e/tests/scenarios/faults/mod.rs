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

const SAMPLE: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    OneSite(Platform),
    /// On KubeVirt. The zone `west` is on the site `dc2`, whose link has the same faults.
    TwoSites,
}

fn all() -> Vec<(Stage, Trouble)> {
    let kubevirt = [Stage::TwoSites, Stage::OneSite(KubeVirt)];
    let vm_operator = Stage::OneSite(VmOperator);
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
    (on_both.into_iter().flat_map(|trouble| [kubevirt[0], kubevirt[1], vm_operator].map(|stage| (stage, trouble))))
        .chain(on_kubevirt.into_iter().flat_map(|resource| kubevirt.map(|stage| (stage, Trouble::Lag(resource)))))
        .chain(on_vm_operator.map(|resource| (vm_operator, Trouble::Lag(resource))))
        .collect()
}

fn chosen() -> Vec<(Stage, Trouble)> {
    let mut all = all();
    let wanted = std::env::var("FAULTS").unwrap_or_default();
    if let Ok(seed) = if wanted.is_empty() { Ok(1) } else { wanted.parse() } {
        // The first two, a kill at every write on KubeVirt, are in every sample. For the others two sites cover one.
        all.retain(|(stage, trouble)| *stage != Stage::OneSite(KubeVirt) || *trouble == Trouble::Kills);
        fastrand::Rng::with_seed(seed).shuffle(&mut all[2..]);
        all.truncate(SAMPLE);
    } else if wanted != "all" {
        all.retain(|fault| format!("{fault:?}").contains(&wanted));
        assert!(!all.is_empty(), "FAULTS is all, a number, or part of a fault's name, such as Restart");
    }
    all
}

fn with_an_idle_manager(lab: &mut Settings) {
    (lab.manager_args, lab.sites) = (vec!["--namespace=none".into()], vec!["dc2".into()]);
}

scenario!(the_end_is_as_right_as_with_no_fault, "faults", alone with_an_idle_manager, |scene| {
    let tell = async |(number, (stage, trouble))| {
        let outcome = async { story::tell(&scene.beside(&format!("fault{number}")).await?, stage, trouble).await }.await;
        println!("fault{number}: {stage:?} with {trouble:?}: {outcome:?}");
        outcome.err().map(|error| format!("{stage:?} with {trouble:?}: {error:#}"))
    };
    // A restart of the API server hits every namespace, so those tellings come last and alone.
    let (global, local): (Vec<_>, Vec<_>) = chosen().into_iter().enumerate().partition(|(_, (_, trouble))| *trouble == Trouble::Restart);
    let outcomes = stream::iter(local.into_iter().map(tell)).buffer_unordered(8).chain(stream::iter(global).then(tell));
    assert_eq!(outcomes.collect::<Vec<_>>().await.into_iter().flatten().collect::<Vec<_>>(), [""; 0]);
});
