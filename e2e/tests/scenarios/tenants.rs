//! External infrastructure clusters. The lab's own API server plays one, reached with a tenant's credentials.

use anyhow::Result;
use berth_lab::manifests::{Object, merged};
use serde_json::{Value, json};

use crate::{
    objects::*,
    scene::{Scene, settles},
};

/// A kubeconfig with the shipped roles in the scene's namespace.
async fn credentials(infrastructure: &Scene, account: &str, sees_hosts: bool) -> Result<Value> {
    let binding = |kind: &str, role: &str| {
        let subjects = json!([{"kind": "ServiceAccount", "name": account, "namespace": infrastructure.id}]);
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        object(
            "rbac.authorization.k8s.io/v1",
            kind,
            &format!("{}-{account}", infrastructure.id),
            json!({"roleRef": role, "subjects": subjects}),
        )
    };
    infrastructure
        .apply([object("v1", "ServiceAccount", account, json!({})), binding("RoleBinding", "berth-vms")])
        .await?;
    infrastructure.apply(sees_hosts.then(|| binding("ClusterRoleBinding", "berth-host-inventory"))).await?;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(infrastructure.dir.join("kubeconfig"))?)?;
    kubeconfig["users"][0]["user"]["token"] = infrastructure.api.token(&infrastructure.key(account)).await?.into();
    Ok(kubeconfig)
}

fn external(namespace: &str) -> Value {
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

    // The Secret is held until the last VM is gone, so a whole namespace can be deleted.
    scene.api.delete("Namespace", "l2-red").await?;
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
    tenant.apply([secret("infra", json!({"value": credentials(scene, "tenant", false).await?.to_string()}))]).await?;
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
