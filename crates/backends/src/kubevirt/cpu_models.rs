//! The CPUs of hosts, and the model that lets a VM migrate among them.

use std::collections::BTreeSet;

use berth_placement::{Host, Labels, Rule, RuleKind, Selector};

const HOST_MODEL: &str = "host-model-cpu.node.kubevirt.io/";
const HOST_FEATURE: &str = "host-model-required-features.node.kubevirt.io/";
const USABLE_MODEL: &str = "cpu-model.node.kubevirt.io/";
const VENDOR: &str = "cpu-vendor.node.kubevirt.io/";

/// Server CPU generations as libvirt names them, each vendor's oldest first.
const GENERATIONS: [&str; 25] = [
    "Conroe",
    "Penryn",
    "Nehalem",
    "Westmere",
    "SandyBridge",
    "IvyBridge",
    "Haswell",
    "Broadwell",
    "Skylake-Client",
    "Skylake-Server",
    "Cascadelake-Server",
    "Cooperlake",
    "Icelake-Client",
    "Icelake-Server",
    "SapphireRapids",
    "GraniteRapids",
    "Opteron_G2",
    "Opteron_G3",
    "Opteron_G4",
    "Opteron_G5",
    "EPYC",
    "EPYC-Rome",
    "EPYC-Milan",
    "EPYC-Genoa",
    "EPYC-Turin",
];

fn suffixes<'a>(labels: &'a Labels, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    labels.range(prefix.to_owned()..).map_while(move |(key, _)| key.strip_prefix(prefix))
}

/// What KubeVirt adds to the Pod of a migration's target. It takes a host model from the host that the VM booted
/// on, which is this one or an older one, so these rules can only be too strict.
pub(super) fn target_rules(source: &Labels, cpu_model: &str) -> Vec<Rule> {
    let vendor = suffixes(source, VENDOR).map(|vendor| format!("{VENDOR}{vendor}"));
    let model = suffixes(source, HOST_MODEL).map(|model| format!("cpu-model-migration.node.kubevirt.io/{model}"));
    let features = suffixes(source, HOST_FEATURE);
    let of_host_model = model.chain(features.map(|feature| format!("cpu-feature.node.kubevirt.io/{feature}")));
    let labels =
        vendor.chain(of_host_model.filter(|_| matches!(cpu_model, "" | "host-model"))).map(|key| (key, "true".into()));
    vec![Rule { kind: RuleKind::Platform("a compatible CPU".into()), selector: Selector::labels(&labels.collect()) }]
}

/// Hosts of one model name can differ in their features, as after a microcode update.
pub(super) fn differ<'a>(hosts: impl Iterator<Item = &'a Labels>) -> bool {
    let cpu = |labels| suffixes(labels, HOST_MODEL).chain(suffixes(labels, HOST_FEATURE));
    let mut labelled = hosts.filter(|labels| suffixes(labels, HOST_MODEL).next().is_some());
    labelled.next().is_some_and(|first| labelled.any(|other| !cpu(other).eq(cpu(first))))
}

/// No VM migrates between vendors, and the models that both are labelled with are very old ones.
pub(super) fn choose(hosts: &[&Host], recorded: Option<&str>) -> Option<String> {
    let all = || hosts.iter().map(|host| &*host.labels);
    let runs = |labels: &Labels, model: &str| labels.contains_key(&format!("{USABLE_MODEL}{model}"));
    let spans_vendors = |model: &str| {
        let vendors = all().filter(|labels| runs(labels, model)).flat_map(|labels| suffixes(labels, VENDOR));
        vendors.collect::<BTreeSet<_>>().len() > 1
    };
    let newest_shared = || {
        let own: BTreeSet<_> = all().flat_map(|labels| suffixes(labels, HOST_MODEL)).collect();
        let candidates = suffixes(all().next().filter(|_| differ(all()))?, USABLE_MODEL);
        let shared = candidates.filter(|model| all().all(|labels| runs(labels, model)));
        // The oldest host's own model is the best that all can have, even if it is one that Berth has never heard of.
        let generation = |model: &str| GENERATIONS.iter().rposition(|known| model.starts_with(known));
        shared.max_by_key(|model| (own.contains(model), generation(model)))
    };
    recorded.or_else(newest_shared).filter(|model| !spans_vendors(model)).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(own: &str, usable: &[&str], features: &[&str]) -> Host {
        let vendor = if own.starts_with("EPYC") { "AMD" } else { "Intel" };
        let keys = (usable.iter().map(|model| format!("{USABLE_MODEL}{model}")))
            .chain(features.iter().map(|feature| format!("{HOST_FEATURE}{feature}")))
            .chain([format!("{HOST_MODEL}{own}"), format!("{VENDOR}{vendor}")]);
        Host { labels: keys.map(|key| (key, "true".into())).collect::<Labels>().into(), ..Host::default() }
    }

    #[test]
    fn hosts_of_one_vendor_that_differ_get_the_newest_model_that_they_share() {
        let of_skylake = ["SandyBridge", "Skylake-Server", "Broadwell"];
        let old = host("Skylake-Server", &of_skylake, &[]);
        let patched = host("Skylake-Server", &of_skylake, &["ssbd"]);
        let new = host("Icelake-Server", &["SandyBridge", "Skylake-Server", "Broadwell", "Icelake-Server"], &[]);
        let odd = host("Cascadelake-Server", &["SandyBridge", "Broadwell-noTSX", "Broadwell"], &[]);
        let amd = host("EPYC-Rome", &["SandyBridge", "EPYC", "EPYC-Rome"], &[]);
        for (case, hosts, recorded, expected) in [
            ("alike", [&old, &old], None, None),
            ("old and new", [&new, &old], None, Some("Skylake-Server")),
            ("one model, other features", [&patched, &old], None, Some("Skylake-Server")),
            ("none has the shared one as its own", [&old, &odd], None, Some("Broadwell")),
            ("two vendors", [&old, &amd], None, None),
            ("a record of two vendors' model", [&old, &amd], Some("SandyBridge"), None),
            ("a record, and then another vendor's host", [&old, &amd], Some("Broadwell"), Some("Broadwell")),
        ] {
            assert_eq!(choose(&hosts, recorded).as_deref(), expected, "{case}");
        }
    }
}
