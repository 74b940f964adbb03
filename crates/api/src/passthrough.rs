//! The `kubevirt` passthrough, and the rules that keep it from contradicting Berth's own fields.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Settings that only KubeVirt understands.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeVirtOptions {
    /// The `metadata` and `spec` of a KubeVirt VirtualMachine, into which Berth merges its own. Its affinity is ANDed
    /// with Berth's and its networks, which go in place of `networks`, are left alone. Each of its dataVolumeTemplates is prefixed with the VM's name.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "virtual_machine_template")]
    pub virtual_machine_template: Value,
}

/// CEL sees only declared fields, so those that the rules look at are declared, and all others are kept as they are.
fn virtual_machine_template(_: &mut SchemaGenerator) -> Schema {
    let open = |properties: Value| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    let opaque = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let count = json!({"type": "integer", "minimum": 0, "maximum": 4096});
    let text = json!({"type": "string", "maxLength": 253});
    let amount = json!({"x-kubernetes-int-or-string": true});
    let amounts = open(json!({"cpu": amount, "memory": amount}));
    let mut cloud_init =
        open(json!({"secretRef": opaque, "userData": {"type": "string"}, "userDataBase64": {"type": "string"}}));
    cloud_init["x-kubernetes-validations"] = json!([{
        "rule": "!has(self.secretRef) && !has(self.userData) && !has(self.userDataBase64)",
        "message": "Berth supplies the user data from the Machine's bootstrap Secret; keep only the network data here",
    }]);
    let volume = open(
        json!({"name": text, "containerDisk": opaque, "cloudInitNoCloud": cloud_init, "cloudInitConfigDrive": cloud_init}),
    );
    let instance = open(json!({
        "architecture": {"type": "string", "enum": ["amd64", "arm64", "s390x"]},
        "volumes": {"type": "array", "maxItems": 256, "items": volume},
        "domain": open(json!({
            "cpu": open(json!({"cores": count, "sockets": count, "threads": count})),
            "memory": open(json!({"guest": amount})),
            "resources": open(json!({"requests": amounts, "limits": amounts})),
        })),
    }));
    let mut metadata = open(json!({"name": text, "generateName": text, "namespace": text}));
    metadata["x-kubernetes-validations"] = json!([
        {"rule": "!has(self.name) && !has(self.generateName)", "message": "remove the name; use naming.template instead"},
        {"rule": "!has(self.__namespace__)", "message": "remove the namespace; use the BerthCluster's spec.infrastructure instead"},
    ]);
    json_schema!({
        "type": "object",
        "properties": {"metadata": metadata, "spec": open(json!({"instancetype": opaque, "template": open(json!({"spec": instance}))}))},
    })
}

pub(crate) mod rules {
    use kube::core::Rule;

    const VM: &str = "self.?kubevirt.?virtualMachineTemplate.?spec";
    const OWN_ROOT: &str = "has(self.image) || self.?rootDisk.?cloneFrom.hasValue()";
    const CPU_TOPOLOGY: [&str; 3] = ["cpu.?cores", "cpu.?sockets", "cpu.?threads"];

    /// An instancetype, or any of these fields of the domain.
    fn supplied_by(fields: &[&str]) -> String {
        let in_domain = fields.iter().map(|field| format!(" || {VM}.?template.?spec.?domain.?{field}.hasValue()"));
        format!("{VM}.?instancetype.hasValue(){}", in_domain.collect::<String>())
    }

    /// The server can bound the cost of a loop only over a list that is reached without optional fields.
    fn some_volume(test: &str) -> String {
        let volumes = "self.kubevirt.virtualMachineTemplate.spec.template.spec.volumes";
        format!("({VM}.?template.?spec.?volumes.hasValue() && {volumes}.exists(v, {test}))")
    }

    fn rule(field: &str, expression: String, message: &str) -> Rule {
        Rule::new(expression).message(message).field_path(format!(".{field}"))
    }

    pub(crate) fn cpus_given() -> Rule {
        let fields = [&CPU_TOPOLOGY[..], &["resources.?requests.?cpu", "resources.?limits.?cpu"]].concat();
        rule(
            "cpus",
            format!("has(self.cpus) || has(self.vmOperator) || {}", supplied_by(&fields)),
            "set cpus, or give an instancetype or CPUs under kubevirt",
        )
    }

    pub(crate) fn cpus_given_once() -> Rule {
        let message = "cpus is also given under kubevirt, by an instancetype or domain.cpu; remove one";
        rule("cpus", format!("!has(self.cpus) || !({})", supplied_by(&CPU_TOPOLOGY)), message)
    }

    pub(crate) fn memory_given() -> Rule {
        let elsewhere = supplied_by(&["memory.?guest", "resources.?requests.?memory", "resources.?limits.?memory"]);
        rule(
            "memory",
            format!("has(self.memory) || has(self.vmOperator) || {elsewhere}"),
            "set memory, or give an instancetype or memory under kubevirt",
        )
    }

    pub(crate) fn memory_given_once() -> Rule {
        let message = "memory is also given under kubevirt, by an instancetype or domain.memory.guest; remove one";
        rule("memory", format!("!has(self.memory) || !({})", supplied_by(&["memory.?guest"])), message)
    }

    pub(crate) fn image_given() -> Rule {
        let boots = "!has(v.cloudInitNoCloud) && !has(v.cloudInitConfigDrive)";
        let expression = format!("{OWN_ROOT} || {}", some_volume(boots));
        rule("image", expression, "set image or rootDisk.cloneFrom, or give a boot volume under kubevirt")
    }

    pub(crate) fn image_given_once() -> Rule {
        let boots = "has(v.containerDisk) || v.?name.orValue('') == 'root'";
        let expression = format!("!({OWN_ROOT}) || !{}", some_volume(boots));
        rule(
            "image",
            expression,
            "image is also given under kubevirt, by a containerDisk or a volume named root; remove one",
        )
    }

    pub(crate) fn architecture_given_once() -> Rule {
        let theirs = format!("{VM}.?template.?spec.?architecture.orValue(self.architecture)");
        let message = "architecture differs from the one under kubevirt; remove one";
        rule("architecture", format!("!has(self.architecture) || {theirs} == self.architecture"), message)
    }
}
