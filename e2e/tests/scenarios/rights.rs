//! The shipped roles, against the requests that the manager's code can make.

use berth_lab::manifests::Object;
use serde_json::json;

use crate::{
    objects::tenant_bindings,
    platform::Platform,
    scene::{Scene, settles},
};

/// Each is an API group, its resources, and the verbs that Berth uses on all of them.
type Requests = [(&'static str, &'static str, &'static str)];

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

/// To change an object's owners takes the right to delete it, and to block an owner's deletion takes its `finalizers`.
const IN_MANAGEMENT: &Requests = &[
    ("cluster.x-k8s.io", "clusters machinedeployments machinesets", "list watch"),
    ("cluster.x-k8s.io", "machines", "list watch patch delete"),
    ("cluster.x-k8s.io", "machinedrainrules", "list"),
    ("controlplane.cluster.x-k8s.io", "kubeadmcontrolplanes taloscontrolplanes", "list watch"),
    ("controlplane.cluster.x-k8s.io", "k0scontrolplanes kthreescontrolplanes rke2controlplanes", "list watch"),
    (INFRASTRUCTURE, "berthclusters berthmachines", "list watch patch"),
    (INFRASTRUCTURE, "berthmachinetemplates", "list watch"),
    (INFRASTRUCTURE, "virtualmachinegroups", "list watch create patch delete"),
    (INFRASTRUCTURE, "berthclusters/status berthmachines/status", "patch"),
    (INFRASTRUCTURE, "berthmachinetemplates/status virtualmachinegroups/status", "patch"),
    (INFRASTRUCTURE, "berthmachines/finalizers", "update"),
    (INFRASTRUCTURE, "kubevirtclusters", "get"),
    ("ipam.cluster.x-k8s.io", "ipaddressclaims", "list watch create patch delete"),
    ("ipam.cluster.x-k8s.io", "ipaddresses", "get patch"),
    ("", "secrets", "get list watch patch"),
    ("events.k8s.io", "events", "create"),
    ("authentication.k8s.io", "tokenreviews", "create"),
    ("authorization.k8s.io", "subjectaccessreviews", "create"),
    ("apps", "deployments", "list delete"),
    ("", "configmaps serviceaccounts", "list delete"),
    ("rbac.authorization.k8s.io", "roles rolebindings", "list delete"),
];

const ON_KUBEVIRT: &Requests = &[
    ("kubevirt.io", "virtualmachines", "get list watch create patch delete"),
    ("kubevirt.io", "virtualmachineinstances", "get list watch delete"),
    ("kubevirt.io", "virtualmachineinstancemigrations", "list watch create delete"),
    ("subresources.kubevirt.io", "virtualmachineinstances/evacuate virtualmachineinstances/evacuate/cancel", "update"),
    ("cdi.kubevirt.io", "datavolumes", "get list watch patch delete"),
    ("k8s.cni.cncf.io", "network-attachment-definitions", "list watch"),
    ("instancetype.kubevirt.io", "virtualmachineinstancetypes virtualmachinepreferences", "list watch"),
    ("", "secrets services", "get list watch create patch delete"),
    ("", "persistentvolumeclaims", "get list watch"),
    ("", "serviceaccounts", "get list watch"),
];

const ON_VM_OPERATOR: &Requests = &[
    ("vmoperator.vmware.com", "virtualmachines virtualmachinegroups", "get list watch create patch delete"),
    ("vmoperator.vmware.com", "virtualmachineservices", "get list watch create patch delete"),
    ("vmoperator.vmware.com", "virtualmachinesetresourcepolicies", "get list watch create delete"),
    ("vmoperator.vmware.com", "virtualmachineclasses", "list watch"),
    ("topology.tanzu.vmware.com", "zones", "list watch"),
    ("netoperator.vmware.com", "networks", "list watch"),
    ("", "events", "list watch"),
    ("", "secrets persistentvolumeclaims", "get list watch create patch delete"),
    ("", "serviceaccounts", "get list watch"),
];

/// The requests that a ServiceAccount may not make in the scene's namespace.
async fn refused(scene: &Scene, account: &str, requests: &Requests) -> anyhow::Result<Vec<String>> {
    let user = format!("system:serviceaccount:{}", account.replace('/', ":"));
    let mut refused = Vec::new();
    for (group, resources, verbs) in requests {
        for (whole, verb) in resources.split(' ').flat_map(|one| verbs.split(' ').map(move |verb| (one, verb))) {
            let (resource, subresource) = whole.split_once('/').unwrap_or((whole, ""));
            // A site's identity is the only ServiceAccount that Berth reads by name.
            let request = json!({
                "namespace": scene.id,
                "group": group,
                "resource": resource,
                "subresource": subresource,
                "verb": verb,
                "name": "default",
            });
            if !scene.api.allows(&user, request).await? {
                refused.push(format!("{verb} {whole}"));
            }
        }
    }
    Ok(refused)
}

scenario!(the_shipped_roles_allow_every_request, "rights", |scene| {
    for requests in [IN_MANAGEMENT, ON_KUBEVIRT, ON_VM_OPERATOR] {
        assert_eq!(refused(scene, "berth-system/berth-manager", requests).await?, [""; 0]);
    }
    for (platform, requests) in [(Platform::KubeVirt, ON_KUBEVIRT), (Platform::VmOperator, ON_VM_OPERATOR)] {
        let [binding, _] = tenant_bindings(&scene.id, platform.role(), platform.role());
        let account = scene.key(binding.text("/subjects/0/name"));
        scene.apply([binding]).await?;
        settles("the role to apply", [""; 0], async || refused(scene, &account, requests).await).await?;
    }
});
