//! Disks, and where they let a machine go.

use berth_lab::manifests::Object;
use serde_json::json;

use crate::{objects::*, scene::settles};

scenario!(d1_two_claims_on_different_hosts_are_both_named, "d1", |scene| {
    scene.hosts(&[("east", 64); 2]).await?;
    for (claim, host) in [("left", "d1-h1"), ("right", "d1-h2")] {
        scene.apply(bound_claim("d1", claim, "ReadWriteOnce", any_of([label_in(HOSTNAME, &[host])]))).await?;
    }
    scene.cluster(json!({})).await?;
    scene
        .pool("db", 1, json!({"disks": [{"name": "a", "claimName": "left"}, {"name": "b", "claimName": "right"}]}))
        .await?;
    let message = scene.says("BerthMachine", "Ready", "DisksOutOfReach").await?;
    assert_eq!(message, "no eligible host reaches volume d1-left of claim left and volume d1-right of claim right");
    assert_eq!(scene.names("VirtualMachine").await?, [""; 0]);
});

scenario!(d5_a_pool_goes_where_its_class_can_provision, "d5", |scene| {
    scene.hosts(&[("east", 64), ("north", 64), ("west", 64)]).await?;
    let topology = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["north", "west"]}]}]);
    scene
        .apply([late_class("d5", json!({"allowedTopologies": topology})), claim("ledger", "d5", "ReadWriteOnce")])
        .await?;
    scene.cluster(json!({})).await?;
    scene.pool("claimed", 1, json!({"disks": [{"name": "ledger", "claimName": "ledger"}]})).await?;
    scene.pool("made", 1, json!({"rootDisk": {"size": "10Gi", "storageClassName": "d5"}})).await?;
    scene.available(2).await?;
    let mut hosts = [scene.spread("claimed").await?, scene.spread("made").await?];
    hosts.sort();
    assert_eq!(hosts, ["h2:1", "h3:1"]);
});

scenario!(d6_seven_volumes_of_four_terms_give_one_term, "d6", |scene| {
    let racks: serde_json::Map<_, _> = (0..7).map(|disk| (format!("rack{disk}"), json!("2"))).collect();
    scene.hosts(&[("east", 64)]).await?;
    scene.host("h2", "east", 64, json!({"metadata": {"labels": racks}})).await?;
    for disk in 0..7 {
        let reach = any_of(["0", "1", "2", "3"].map(|rack| label_in(&format!("rack{disk}"), &[rack])));
        scene.apply(bound_claim("d6", &format!("c{disk}"), "ReadWriteOnce", reach)).await?;
    }
    let disks: Vec<_> = (0..7)
        .map(|disk| json!({"name": format!("c{disk}"), "claimName": format!("c{disk}"), "hotplug": true}))
        .collect();
    scene.cluster(json!({})).await?;
    scene.pool("db", 1, json!({"disks": disks})).await?;
    scene.runs_as("db", "h2:1").await?;
    let vm = scene.all("VirtualMachine").await?.remove(0);
    assert_eq!((fence(&vm).list("").len(), fence(&vm).list("/0/matchExpressions").len()), (1, 9));
});

scenario!(a_claim_that_is_not_shareable_goes_to_one_machine, "claims", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.cluster(json!({})).await?;
    scene.pool("db", 2, json!({"disks": [{"name": "ledger", "claimName": "ledger"}]})).await?;
    assert_eq!(
        scene.says("BerthMachine", "Ready", "ClaimNotReady").await?,
        "claim claims/ledger does not exist; create it"
    );
    scene.apply(bound_claim("claims", "ledger", "ReadWriteOnce", json!(null))).await?;
    scene.runs_as("db", "h1:1").await?;
    assert!(
        scene
            .says("BerthMachine", "Ready", "ClaimInUse")
            .await?
            .starts_with("claim ledger is not ReadWriteMany, and machine db-")
    );
});

scenario!(a_scenes_volume_is_kept_for_its_own_claim, "reserved", |scene| {
    let [volume, owner] = bound_claim("reserved", "ledger", "ReadWriteOncePod", json!(null));
    let read = async |field| Ok(scene.api.get("PersistentVolume", "reserved-ledger").await?.text(field).to_owned());
    scene.apply([volume]).await?;
    settles("the volume", "Available", async || read("/status/phase").await).await?;
    // The binder's first answer to a claim is to bind it, or to say why it cannot.
    scene.apply([claim("stranger", "", "ReadWriteOncePod")]).await?;
    settles("the binder to refuse the stranger", true, async || {
        Ok(scene.all("Event").await?.iter().any(|event| event["reason"] == "FailedBinding"))
    })
    .await?;
    scene.apply([owner]).await?;
    settles("the volume", "Bound", async || read("/status/phase").await).await?;
    assert_eq!(read("/spec/claimRef/name").await?, "ledger");
});

scenario!(a_machines_own_disks_go_with_it_and_a_claim_stays, "own-disks", |scene| {
    scene.hosts(&[("east", 64)]).await?;
    scene.apply(bound_claim("own-disks", "ledger", "ReadWriteOnce", json!(null))).await?;
    scene.apply([late_class("own-disks", json!({"parameters": {"topologyKey": HOSTNAME}}))]).await?;
    scene.cluster(json!({})).await?;
    let disks = json!([
        {"name": "data", "size": "5Gi", "storageClassName": "own-disks", "volumeMode": "Block"},
        {"name": "ledger", "claimName": "ledger"},
    ]);
    scene.lone_machine("db-1", json!({"rootDisk": {"size": "20Gi"}, "disks": disks})).await?;
    scene.available(1).await?;
    assert_eq!(scene.names("PersistentVolumeClaim").await?, ["db-1-data", "db-1-root", "ledger"]);

    // While a disk cannot go, neither can the machine.
    let hold = |finalizers| {
        scene.api.patch("DataVolume", "own-disks/db-1-root", json!({"metadata": {"finalizers": finalizers}}))
    };
    hold(json!(["example.com/hold"])).await?;
    scene.api.delete("Machine", "own-disks/db-1").await?;
    assert_eq!(
        scene.says("BerthMachine", "Ready", "Deleting").await?,
        "waiting for VirtualMachine own-disks/db-1 to go"
    );
    scene.has_none("Pod").await?;
    assert_eq!(scene.names("BerthMachine").await?, ["db-1"]);
    hold(json!(null)).await?;
    scene.has_none("BerthMachine").await?;
    assert_eq!((scene.names("VirtualMachine").await?.len(), scene.names("DataVolume").await?.len()), (0, 0));
    assert_eq!(scene.names("Secret").await?, ["bootstrap", "own-disks-kubeconfig"]);
    settles("the claims", ["ledger"], async || scene.names("PersistentVolumeClaim").await).await?;
});
