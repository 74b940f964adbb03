//! The selectors that KubeVirt itself puts on a launcher Pod.

use berth_api::Architecture;
use berth_placement::{Labels, Rule, RuleKind, Selector};

use super::{
    labelling::{CPU_MANAGER, Labelling, MACHINE_TYPE, OLD_CPU_MANAGER},
    launcher::Launcher,
    settings::Version,
};

pub(super) const SCHEDULABLE: &str = "kubevirt.io/schedulable";
/// The enlightenments that hosts have a label for.
const HYPERV_FEATURES: [&str; 9] =
    ["vpindex", "runtime", "reset", "synic", "synictimer", "frequencies", "reenlightenment", "tlbflush", "ipi"];

impl Launcher<'_> {
    /// `own` is the machine's node selector, which overrides the cluster-wide one.
    pub(super) fn rules(&self, own: &Labels, labelling: Labelling) -> Vec<Rule> {
        let mut of_architecture = Labels::from([("kubernetes.io/arch".into(), self.architecture.as_str().into())]);
        let mut required = vec![SCHEDULABLE.to_owned()];
        // Files may leave these labels out of every host.
        match (labelling.has_machine_types, self.instance.domain.machine.r#type.as_str()) {
            (true, "") => {
                let usual = self.kubevirt.machine_type(self.architecture);
                of_architecture.insert(format!("{MACHINE_TYPE}{usual}"), "true".into());
            }
            (true, given) => required.push(format!("{MACHINE_TYPE}{given}")),
            (false, _) => {}
        }
        let (of_cpu, forbidden) = self.cpu_labels();
        required.extend(of_cpu.into_iter().chain(self.feature_labels(labelling)));

        let is_overridden = |key: &String| own.contains_key(key) || self.instance.node_selector.contains_key(key);
        let cluster_wide = self.kubevirt.settings().developer_configuration.node_selectors.clone();
        let of_runtime = self.runtime_class.map(|class| class.scheduling.node_selector.clone()).unwrap_or_default();
        let labels = (required.into_iter().map(|key| (key, "true".to_owned())))
            .chain(cluster_wide.into_iter().filter(|(key, _)| !is_overridden(key)))
            .chain(of_runtime);
        let platform = |demand: String, selector| Rule { kind: RuleKind::Platform(demand), selector };
        let has = |(key, value): (String, String)| {
            platform(format!("the label {key}={value}"), Selector::label_in(&key, [value]))
        };
        let lacks = |key: String| platform(format!("a usable CPU: it is labelled {key}"), Selector::label_absent(&key));
        let kind = RuleKind::Architecture(self.architecture.to_string());
        let of_architecture = Rule { kind, selector: Selector::labels(&of_architecture) };
        [of_architecture].into_iter().chain(labels.map(has)).chain(forbidden.into_iter().map(lacks)).collect()
    }

    /// Those that a host must have, and those that it must not.
    fn cpu_labels(&self) -> (Vec<String>, Vec<String>) {
        let cpu = &self.instance.domain.cpu;
        let mut required = Vec::new();
        let mut forbidden = Vec::new();
        let model = match cpu.model.as_str() {
            "" if self.architecture == Architecture::Arm64 => "host-passthrough",
            "" => &self.kubevirt.settings().cpu_model,
            own => own,
        };
        match model {
            "host-passthrough" => {}
            "" | "host-model" => forbidden.push("node-labeller.kubevirt.io/obsolete-host-model".to_owned()),
            model => required.push(format!("cpu-model.node.kubevirt.io/{model}")),
        }
        for feature in &cpu.features {
            let label = format!("cpu-feature.node.kubevirt.io/{}", feature.name);
            match feature.policy.as_str() {
                "" | "require" => required.push(label),
                "forbid" => forbidden.push(label),
                _ => {}
            }
        }
        (required, forbidden)
    }

    fn feature_labels(&self, labelling: Labelling) -> Vec<String> {
        let domain = &self.instance.domain;
        let security = self.instance.domain.security();
        let is_old = self
            .kubevirt
            .reported_version()
            .map_or(labelling.has_only_old_cpu_manager, |version| version < Version(1, 8));
        let is_enlightened = |feature: &str| {
            self.kubevirt.has_gate("HypervStrictCheck")
                && domain.features.hyperv.get(feature).is_some_and(|state| state.is_on())
        };
        let by_feature = [
            (if is_old { OLD_CPU_MANAGER } else { CPU_MANAGER }, domain.cpu.dedicated_cpu_placement),
            ("kubevirt.io/realtime", domain.cpu.realtime.0),
            ("kubevirt.io/sev", security.uses_sev()),
            ("kubevirt.io/sev-es", security.sev.is_some_and(|sev| sev.policy.encrypted_state)),
            ("kubevirt.io/sev-snp", security.snp.0),
            ("kubevirt.io/tdx", security.tdx.0),
            ("kubevirt.io/s390-pv", domain.launch_security.is_some() && self.architecture == Architecture::S390x),
            ("cpu-vendor.node.kubevirt.io/Intel", is_enlightened("evmcs")),
        ];
        let hyperv = HYPERV_FEATURES.into_iter().filter(|feature| is_enlightened(feature));
        (by_feature.into_iter().filter(|(_, is_used)| *is_used).map(|(label, _)| label.to_owned()))
            .chain(hyperv.map(|feature| format!("hyperv.node.kubevirt.io/{feature}")))
            .collect()
    }
}
