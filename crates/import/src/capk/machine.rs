//! A KubevirtMachine's spec becomes a BerthMachine's: own fields are lifted out of the VM, and the rest passes through.

use berth_manifest::{Node, Style, Value, join};

use super::{
    lifting::{INSTANCE, Layout, Lifting, VM},
    placement,
    users::Users,
};
use crate::{
    credentials,
    disks::{self, DEVICES, TEMPLATES, VOLUMES},
    notes::Notes,
};

pub(super) const CORES: &str = "spec/template/spec/domain/cpu/cores";
const SOCKETS: &str = "spec/template/spec/domain/cpu/sockets";
const THREADS: &str = "spec/template/spec/domain/cpu/threads";
pub(super) const GUEST_MEMORY: &str = "spec/template/spec/domain/memory/guest";
const REQUESTED_MEMORY: &str = "spec/template/spec/domain/resources/requests/memory";
const RESOURCES: &str = "spec/template/spec/domain/resources";
const INSTANCETYPE: &str = "spec/instancetype";

pub(super) fn convert(mut rest: Node, kept: &[String], users: &Users, notes: &mut Notes) -> (Node, Layout) {
    let mut vm = rest.take(VM).unwrap_or_default();
    notes.drop_field(&mut rest, "providerID", "Berth makes a new VM and does not adopt the old one");
    if rest.text_at("virtualMachineBootstrapCheck/checkStrategy") != Some("none") {
        notes.warn_once(
            "Berth has no SSH bootstrap check and adds no capk user; a MachineHealthCheck catches failed joins",
        );
    }
    notes.drop_field(&mut rest, "virtualMachineBootstrapCheck", "a machine is provisioned once its VM runs");
    notes.drop_rest(&rest, "");

    notes.within(VM, |notes| {
        for field in ["metadata/name", "metadata/generateName"] {
            notes.drop_field(&mut vm, field, "a VM takes its Machine's name, unless naming.template gives another");
        }
        let strays: Vec<_> =
            vm.entries().map(|(key, _)| key.to_owned()).filter(|key| key != "metadata" && key != "spec").collect();
        strays.iter().for_each(|key| notes.drop_field(&mut vm, key, "only metadata and spec belong here"));
        if vm.at("metadata").is_some_and(Node::is_empty) {
            vm.take("metadata");
        }
        for (index, disk) in vm.list_mut(TEMPLATES).into_iter().flatten().enumerate() {
            let why = "a disk is made in its VM's namespace";
            notes.within(&format!("{TEMPLATES}/{index}"), |notes| notes.drop_field(disk, "metadata/namespace", why));
        }
        credentials::remove_from_vm(&mut vm, "", notes);
        warn_of_masquerade(&vm, notes);

        let mut lifting = Lifting { vm, spec: Node::default(), layout: Layout::default(), kept };
        drop_blank_restarts(&mut lifting, notes);
        if !lifting.vm.has(INSTANCETYPE) {
            lift_cpus(&mut lifting, notes);
            lift_memory(&mut lifting);
        }
        lifting.lift(&join(INSTANCE, "architecture"), "architecture", &[]);
        if lifting.claim(&[TEMPLATES, VOLUMES, DEVICES]) {
            let moves = disks::lift(&mut lifting.vm, &mut lifting.spec, notes);
            lifting.layout.moves.extend(moves);
        }
        placement::lift(&mut lifting, users, notes);
        let Lifting { vm, mut spec, layout, .. } = lifting;
        spec.put_given(&format!("kubevirt/{VM}"), Some(vm));
        (spec, layout)
    })
}

fn drop_blank_restarts(lifting: &mut Lifting, notes: &mut Notes) {
    let vm = &lifting.vm;
    let order = |disk: &&Node| disk.text_at("bootOrder").and_then(|order| order.parse().ok()).unwrap_or(u32::MAX);
    let first = vm.items_at(DEVICES).iter().min_by_key(order).and_then(|disk| disk.text_at("name"));
    let volumes = vm.items_at(VOLUMES);
    let boot = volumes.iter().find(|volume| volume.text_at("name") == first).or(volumes.first());
    if boot.is_none_or(|volume| volume.has("dataVolume") || volume.has("persistentVolumeClaim")) {
        return;
    }
    for path in ["spec/runStrategy", "spec/running"] {
        if matches!(lifting.vm.text_at(path), Some("Always" | "RerunOnFailure" | "true")) && lifting.claim(&[path]) {
            notes.drop_field(&mut lifting.vm, path, "the VM would boot again on a blank disk and rerun kubeadm");
        }
    }
}

/// Berth's `cpus` are cores of one socket, so any other topology stays as it is.
fn lift_cpus(lifting: &mut Lifting, notes: &mut Notes) {
    let vm = &mut lifting.vm;
    // To KubeVirt, 0 is unset.
    for path in [CORES, SOCKETS, THREADS] {
        if vm.text_at(path) == Some("0") {
            vm.take(path);
        }
    }
    let has_amount = ["requests/cpu", "limits/cpu"].iter().any(|path| vm.has(&join(RESOURCES, path)));
    if !has_amount && ![CORES, SOCKETS, THREADS].iter().any(|path| vm.has(path)) {
        notes.warn(0, CORES, "is not set; KubeVirt's default of 1 is written out");
        vm.put(CORES, Node::plain("1"));
    }
    let is_flat = [SOCKETS, THREADS].iter().all(|path| !vm.has(path) || vm.text_at(path) == Some("1"));
    if !is_flat || !vm.has(CORES) {
        return;
    }
    lifting.lift(CORES, "cpus", &[SOCKETS, THREADS, INSTANCETYPE]);
    if let Some(cpus) = lifting.spec.at_mut("cpus") {
        // Quoted, it would be text to the API server.
        if let Value::Scalar(text, style) = &mut cpus.value
            && (text.parse::<u32>().is_ok() || (text.starts_with("${") && text.ends_with('}')))
        {
            *style = Style::Plain;
        }
        lifting.vm.take(SOCKETS);
        lifting.vm.take(THREADS);
    }
}

/// A request alone is also the guest's memory. Beside `guest` or a limit, it means more than that.
fn lift_memory(lifting: &mut Lifting) {
    let limit = join(RESOURCES, "limits/memory");
    if lifting.vm.has(GUEST_MEMORY) {
        lifting.lift(GUEST_MEMORY, "memory", &[INSTANCETYPE]);
    } else if !lifting.vm.has(&limit) {
        lifting.lift(REQUESTED_MEMORY, "memory", &[INSTANCETYPE, GUEST_MEMORY, &limit]);
    }
}

fn warn_of_masquerade(vm: &Node, notes: &mut Notes) {
    let path = join(INSTANCE, "domain/devices/interfaces");
    for (index, interface) in vm.items_at(&path).iter().enumerate().filter(|(_, interface)| interface.has("masquerade"))
    {
        let message = "kept, but every guest then has the same address, and nodes cannot reach each other on it; \
            remove the interface and its network to get Berth's bridge";
        notes.warn(interface.line, &format!("{path}/{index}/masquerade"), message);
    }
}
