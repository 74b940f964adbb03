//! External infrastructure clusters. The lab's own API server plays one, reached with a tenant's credentials.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Result;
use berth_lab::{
    manifests::{self, Object, merged},
    proxy::{Call, Fault, Proxy, Saboteur},
};
use serde_json::{Value, json};

use crate::{
    objects::*,
    platform::Platform,
    scene::{Scene, settles},
};

/// A kubeconfig with the shipped roles in the scene's namespace.
pub(crate) async fn credentials(infrastructure: &Scene, account: &str, sees_hosts: bool) -> Result<Value> {
    credentials_for(Platform::KubeVirt, infrastructure, account, sees_hosts).await
}

pub(crate) async fn credentials_for(
    platform: Platform,
    infrastructure: &Scene,
    account: &str,
    sees_hosts: bool,
) -> Result<Value> {
    let [vms, hosts] = tenant_bindings(&infrastructure.id, account, platform.role());
    infrastructure.apply([object("v1", "ServiceAccount", account, json!({})), vms]).await?;
    infrastructure.apply(sees_hosts.then_some(hosts)).await?;
    as_account(infrastructure, account).await
}

async fn as_account(infrastructure: &Scene, account: &str) -> Result<Value> {
    let mut kubeconfig = infrastructure.kubeconfig()?;
    kubeconfig["users"][0]["user"]["token"] = infrastructure.api.token(&infrastructure.key(account)).await?.into();
    Ok(kubeconfig)
}

pub(crate) fn external(namespace: &str) -> Value {
    json!({"infrastructure": {"kubeconfigSecretName": "infra", "namespace": namespace}})
}

scenario!(l2_namesakes_share_an_infrastructure_namespace, "l2", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let tenants = [scene.beside("l2-red").await?, scene.beside("l2-blue").await?];
    for tenant in &tenants {
        let kubeconfig = credentials(scene, &tenant.id, true).await?;
        tenant.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
        tenant.apply(cluster("oak", external("l2"))).await?;
        let [infrastructure, machine] = lone_machine("oak", "l2-cp", scene.machine_spec(json!({})));
        tenant
            .apply([
                infrastructure,
                merged(machine, json!({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}})),
            ])
            .await?;
    }
    for tenant in &tenants {
        tenant.available(1).await?;
        assert!(tenant.says("BerthCluster", "NameUnique", "ClusterNameShared").await?.contains("cloud provider"));
        assert_eq!(tenant.names("VirtualMachine").await?, [""; 0]);
    }
    for service in scene.all("Service").await? {
        let selector: Vec<_> = service["spec"]["selector"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| format!("{key}={}", value.text("")))
            .collect();
        let pods = scene.api.list("Pod", "l2", &selector.join(",")).await?;
        let namespace_of_owner =
            |object: &Value| object.annotation("berth.cluster.x-k8s.io/owner").split('/').next().unwrap().to_owned();
        assert_eq!(pods.iter().map(namespace_of_owner).collect::<Vec<_>>(), [namespace_of_owner(&service)]);
    }

    // A control-plane provider holds its object until its Machines are gone. Cluster API does not wait for them, and
    // never finishes deleting a Machine that outlives its Cluster.
    let hold_control_plane = async |finalizers: &[&str]| {
        scene.api.patch("LabControlPlane", "l2-red/oak", json!({"metadata": {"finalizers": finalizers}})).await
    };
    hold_control_plane(&["lab.example.com/machines"]).await?;
    // The Secret is held until the last VM is gone, so a whole namespace can be deleted.
    scene.api.delete("Namespace", "l2-red").await?;
    settles("the Machines", [""; 0], async || tenants[0].names("Machine").await).await?;
    hold_control_plane(&[]).await?;
    settles("the namespace to go", true, async || Ok(scene.api.find("Namespace", "l2-red").await?.is_none())).await?;
    for kind in ["VirtualMachine", "Service", "Secret"] {
        let owners: Vec<_> = scene
            .all(kind)
            .await?
            .iter()
            .map(|object| object.label("berth.cluster.x-k8s.io/cluster").to_owned())
            .collect();
        assert_eq!(owners, ["l2-blue_oak"], "{kind}");
    }
    tenants[1].says("BerthCluster", "NameUnique", "Ready").await?;
    tenants[1].available(1).await?;
});

scenario!(l7_declared_zones_work_without_the_right_to_read_hosts, "l7", |scene| {
    scene.hosts(&[("east", 64), ("east", 64), ("west", 64), ("west", 64)]).await?;
    let tenant = &scene.beside("l7-tenant").await?;
    tenant
        .apply([secret("infra", json!({"value": released_role(scene, "namespace-only").await?.to_string()}))])
        .await?;
    tenant.cluster(merged(external("l7"), json!({"zones": [{"name": "east"}, {"name": "west"}]}))).await?;
    tenant.pool("web", 4, json!({"placement": {"zonePolicy": "Spread", "nodeSelector": {SCENE: "l7"}}})).await?;
    scene.runs_as("web", "h1:1 h2:1 h3:1 h4:1").await?;
    tenant.available(4).await?;
    assert!(
        tenant
            .says("BerthCluster", "HostsVisible", "HostsForbidden")
            .await?
            .contains("room, taints, selectors and disks are not checked")
    );
});

scenario!(a_kubeconfig_is_refused_until_it_is_usable_and_is_read_again_when_rotated, "rotate", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    let tenant = &scene.beside("rotate-tenant").await?;
    let store =
        async |kubeconfig: &Value| tenant.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await;
    let says = async |reason, words| {
        settles(words, true, async || Ok(tenant.says("BerthCluster", "Ready", reason).await?.contains(words))).await
    };
    tenant.cluster(external("rotate")).await?;
    tenant.pool("web", 1, json!({"placement": {"nodeSelector": {SCENE: "rotate"}}})).await?;
    says("InvalidKubeconfig", "does not exist").await?;

    let good = credentials(scene, "first", true).await?;
    let with_user = |user: Value| merged(good.clone(), json!({"users": [{"name": "lab", "user": user}]}));
    store(&with_user(json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "no-such-program"}})))
        .await?;
    says("InvalidKubeconfig", "it uses exec").await?;
    store(&with_user(json!({"token": "expired"}))).await?;
    says("InfrastructureUnavailable", "Unauthorized").await?;
    store(&good).await?;
    scene.runs_as("web", "h1:1").await?;

    store(&credentials(scene, "second", true).await?).await?;
    scene.api.delete("ServiceAccount", "rotate/first").await?;
    tenant.edit_pool("web", json!({"replicas": 2})).await?;
    scene.runs_as("web", "h1:2").await?;
    let creators = scene
        .requests()?
        .into_iter()
        .filter(|event| event["verb"] == "create" && event["objectRef"]["resource"] == "virtualmachines");
    assert_eq!(creators.filter(|event| event["user"]["username"] == "system:serviceaccount:rotate:second").count(), 1);
});

/// A kubeconfig for the account that one of a release's two tenant files makes.
pub(crate) async fn released_role(infrastructure: &Scene, role: &str) -> Result<Value> {
    let file = infrastructure
        .dir
        .join(format!("clusterctl/infrastructure-berth/v{}/tenant-{role}.yaml", env!("CARGO_PKG_VERSION")));
    let args = ["generate", "yaml", "--from", file.to_str().unwrap()];
    for object in
        manifests::parse(&infrastructure.clusterctl(&args, &[("BERTH_VM_NAMESPACE", &infrastructure.id)]).await?)?
    {
        infrastructure.api.apply(&object).await?;
    }
    as_account(infrastructure, "berth").await
}

/// Answers 503 while it is down, and notes whether it has passed on anything marked as unrelated.
#[derive(Default)]
struct Gateway {
    is_down: AtomicBool,
    has_passed_unrelated: AtomicBool,
}

impl Saboteur for Gateway {
    fn judge(&self, _: &Call) -> Fault {
        if self.is_down.load(Ordering::Relaxed) { Fault::Refuse(503) } else { Fault::None }
    }

    fn overhear(&self, part: &[u8]) {
        self.has_passed_unrelated.fetch_or(String::from_utf8_lossy(part).contains("unrelated"), Ordering::Relaxed);
    }
}

/// A tenant with one machine, which reaches its infrastructure through a gateway.
async fn behind_a_gateway(scene: &Scene) -> Result<(Scene, Arc<Gateway>, Proxy)> {
    scene.hosts(&[("east", 64)]).await?;
    let tenant = scene.beside(&format!("{}-tenant", scene.id)).await?;
    let gateway = Arc::<Gateway>::default();
    let proxy = Proxy::start(&released_role(scene, "with-hosts").await?, gateway.clone()).await?;
    tenant.apply([secret("infra", json!({"kubeconfig": proxy.kubeconfig().to_string()}))]).await?;
    tenant.cluster(external(&scene.id)).await?;
    tenant.apply(pool(&tenant.id, &scene.id, 1, scene.machine_spec(root_disk()))).await?;
    tenant.available(1).await?;
    tenant.says("BerthCluster", "HostsVisible", "Ready").await?;
    Ok((tenant, gateway, proxy))
}

scenario!(l4_a_namespace_deleted_during_an_outage_is_cleaned_up_after_it, "l4", |scene| {
    let (tenant, gateway, _proxy) = behind_a_gateway(scene).await?;
    gateway.is_down.store(true, Ordering::Relaxed);
    scene.api.delete("Namespace", &tenant.id).await?;
    let says_so = async || {
        Ok(tenant.all("BerthMachine").await?[0].condition("Ready").text("/message").contains("refuses this request"))
    };
    settles("the machine to tell of the outage", true, says_so).await?;
    assert!(tenant.get("Secret", "infra").await.is_ok() && !scene.all("VirtualMachine").await?[0].is_deleting());
    gateway.is_down.store(false, Ordering::Relaxed);
    settles("the namespace to go", true, async || Ok(scene.api.find("Namespace", &tenant.id).await?.is_none())).await?;
    Platform::KubeVirt.leaves_nothing(scene).await?;
});

scenario!(
    /// What is never sent can take no memory. The benchmark measures that with ten thousand of each.
    l8_other_vms_and_secrets_are_never_sent_to_berth, "l8", |scene| {
    let stopped = json!({"spec": {"runStrategy": "Halted", "template": {"spec": {"domain": {"devices": {}}}}}});
    let others = |name: &str| [secret(name, json!({"a": "b"})), object("kubevirt.io/v1", "VirtualMachine", name, stopped.clone())];
    scene.apply(others("unrelated-before")).await?;
    let (tenant, gateway, _proxy) = behind_a_gateway(scene).await?;
    scene.apply(others("unrelated-after")).await?;
    tenant.edit_pool("l8", json!({"replicas": 2})).await?;
    tenant.available(2).await?;
    assert!(!gateway.has_passed_unrelated.load(Ordering::Relaxed));
});

scenario!(an_infrastructure_that_never_answers_holds_up_no_other, "hung", |scene| {
    // Connections wait in its backlog for ever.
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let stuck = &scene.beside("hung-tenant").await?;
    let mut kubeconfig = scene.kubeconfig()?;
    kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://{}", listener.local_addr()?).into();
    kubeconfig["users"][0]["user"]["token"] = "unused".into();
    stuck.apply([secret("infra", json!({"kubeconfig": kubeconfig.to_string()}))]).await?;
    stuck.cluster(external("hung")).await?;
    stuck.pool("web", 1, json!({})).await?;

    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("web", 1, json!({})).await?;
    scene.available(1).await?;
    stuck.says("BerthCluster", "Ready", "InfrastructureUnavailable").await?;
    stuck.api.delete("Secret", &stuck.key("infra")).await?;
});
