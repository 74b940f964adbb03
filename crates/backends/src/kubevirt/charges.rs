//! What its namespace makes of a VM: the limits that it gets there, and what it takes of the quotas.

use berth_api::Finding;
use berth_model::{Charge, Part, selects};
use berth_placement::Resources;
use kube::ResourceExt;

use super::{
    Snapshot,
    instance::Unplaced,
    launcher::{AutomaticLimits, Launcher},
    objects::VmSpec,
};
use crate::{
    limit_ranges::LimitRanges,
    pod_size::PodSize,
    quotas::{Quotas, Usage},
};

const MEMORY_RATIO: &str = "alpha.kubevirt.io/auto-memory-limits-ratio";
const DEFAULT_MEMORY_RATIO: f64 = 2.0;
const LEAST_MEMORY_RATIO: f64 = 1.0;

pub(super) struct Admitted {
    /// What its Pods take of their host, with the defaults of the namespace.
    pub request: Resources,
    pub charges: Vec<Charge>,
    /// Why a Pod or a claim would be refused, however much quota is left.
    pub refusal: Option<Finding>,
}

impl Snapshot {
    pub(super) fn quotas_on<'a>(&'a self, namespace: &'a str) -> Quotas<'a> {
        Quotas::of(self.quotas.as_ref(), namespace)
    }

    pub(super) fn automatic_limits(&self, namespace: &str) -> AutomaticLimits {
        let quotas = self.quotas_on(namespace);
        let labels = self.namespace(namespace).map(ResourceExt::labels);
        let kubevirt = self.installation();
        let chosen = kubevirt.settings().auto_cpu_limit_namespaces.as_ref().zip(labels);
        let ratio = labels
            .and_then(|labels| labels.get(MEMORY_RATIO)?.parse().ok())
            .filter(|ratio| *ratio >= LEAST_MEMORY_RATIO);
        // A label that may not be read could lower the ratio, and a guess must not hold a machine back.
        let is_label_hidden = self.namespaces.is_none() && !self.is_whole;
        let ratio = ratio.unwrap_or(if is_label_hidden { LEAST_MEMORY_RATIO } else { DEFAULT_MEMORY_RATIO });
        AutomaticLimits {
            on_cpu: quotas.have_line("limits.cpu")
                || chosen.is_some_and(|(selector, labels)| selects(selector, labels)),
            memory_ratio: quotas.have_line("limits.memory").then_some(ratio),
        }
    }

    pub(super) fn admit(
        &self,
        namespace: &str,
        vm: &VmSpec<Unplaced>,
        launcher: &Launcher,
        priority_class: &str,
    ) -> Admitted {
        let ranges = LimitRanges::of(self.limit_ranges.as_ref(), namespace);
        let mut quotas = self.quotas_on(namespace);
        if priority_class.is_empty() && self.priority("").is_none() {
            quotas.leave_out_those_for_priorities();
        }
        let objects = ["virtualmachines.kubevirt.io", "virtualmachineinstances.kubevirt.io", "secrets"];
        let mut charges = quotas.charge(&Usage::of_objects(&objects), Part::Vm);
        let mut refusal = None;

        let mut admit_pod = |mut pod: PodSize, priority_class: &str| {
            ranges.apply(&mut pod);
            let usage = Usage::of_pod(&pod.request(), &pod.limit(), priority_class);
            refusal = refusal.take().or_else(|| ranges.refuse_pod(&pod)).or_else(|| quotas.refuse_pod(&pod, &usage));
            charges.extend(quotas.charge(&usage, Part::Pods));
            pod
        };
        let mut request = admit_pod(launcher.pod(), priority_class).request();
        if let Some(attachment) = launcher.attachment_pod() {
            request.add_all(&admit_pod(attachment, "").request());
        }

        for template in &vm.data_volume_templates {
            let claim = &template.spec.storage;
            let class = self.storage.class_of(claim).map(ResourceExt::name_any);
            charges.extend(quotas.charge(&Usage::of_objects(&["datavolumes.cdi.kubevirt.io"]), Part::Disks));
            charges
                .extend(quotas.charge(&Usage::of_claim(class.as_deref().or(claim.class()), claim.size()), Part::Disks));
            refusal = refusal.or_else(|| ranges.refuse_claim(vm.volume_name(template), claim.size()));
        }
        Admitted { request, charges, refusal }
    }
}
