//! `berth maintain --apply`. There is one job at a time in a management cluster, so each job has a lab of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use anyhow::{Result, ensure};
use berth_lab::manifests::{Object, merged};
use serde_json::{Value, json};

use crate::{
    actions::{INSTANCE, ends},
    control_plane,
    objects::*,
    scene::{PATIENCE, Scene, settles},
    sites::{Site, with_a_second_site},
};

const RECORD: &str = "kube-system/berth-maintain";

/// It leaves out `managedFields`, which may still name a mark that has gone.
fn has_mark_of_a_job(object: &Value) -> bool {
    let text = json!([object["metadata"]["annotations"], object["spec"]]).to_string();
    ["unpatched", "maintenance-cordon", "planned-move"].iter().any(|key| text.contains(&format!("x-k8s.io/{key}\"")))
}

impl Scene {
    /// Where the command keeps its files. The lab empties it when it starts, so none is left from an earlier run.
    fn command_dir(&self) -> PathBuf {
        self.dir.join("logs")
    }

    /// Notes each host, and then ends unless the file `hold` or `fail-HOST` is there.
    fn patch_command(&self) -> String {
        let dir = self.command_dir().display().to_string();
        format!(
            r#"cd {dir}; echo "$BERTH_HOST" >>patched; while [ -e hold ]; do sleep 0.1; done; ! [ -e "fail-$BERTH_HOST" ]"#
        )
    }

    fn patched(&self) -> Vec<String> {
        let mut hosts = Vec::from_iter(
            fs::read_to_string(self.command_dir().join("patched")).unwrap_or_default().lines().map(String::from),
        );
        hosts.sort();
        hosts
    }

    async fn hosts_where(&self, holds: impl Fn(&Value) -> bool) -> Result<Vec<String>> {
        Ok(self
            .api
            .list("Node", "", "")
            .await?
            .iter()
            .filter(|host| holds(host))
            .map(|host| host.name().into())
            .collect())
    }

    async fn cordoned(&self) -> Result<Vec<String>> {
        self.hosts_where(|host| host["spec"]["unschedulable"] == true).await
    }

    async fn has_no_trace_of_a_job(&self) -> Result<()> {
        assert_eq!(self.hosts_where(has_mark_of_a_job).await?, [""; 0]);
        assert!(!self.all("BerthMachine").await?.iter().any(has_mark_of_a_job));
        assert!(self.api.find("ConfigMap", RECORD).await?.is_none());
        Ok(())
    }

    /// Changes at every step of a job.
    async fn step_of_job(&self) -> Result<(Value, Vec<String>, Vec<String>)> {
        let record = self.api.find("ConfigMap", RECORD).await?.unwrap_or_default();
        Ok((record["data"].clone(), self.cordoned().await?, self.patched()))
    }

    /// Spares the next run its wait for the Lease of one that was killed.
    async fn expire_lock(&self) -> Result<()> {
        self.api.patch("Lease", RECORD, json!({"spec": {"holderIdentity": null}})).await.map(drop)
    }
}

/// Each VM's runs and hosts so far, by its pool and name.
type Journeys = BTreeMap<(String, String), Vec<(String, String)>>;

/// Fails if any pool has more than one machine down.
async fn follow(scene: &Scene, journeys: &mut Journeys, pools: &[(&str, usize)]) -> Result<()> {
    let instances = scene.all(INSTANCE).await?;
    let mut running: BTreeMap<&str, usize> = BTreeMap::new();
    for instance in instances.iter().filter(|one| one.text("/status/phase") == "Running" && !one.is_deleting()) {
        let pool = pools.iter().map(|(pool, _)| *pool).find(|pool| instance.name().starts_with(pool)).unwrap();
        *running.entry(pool).or_default() += 1;
        let journey = journeys.entry((pool.into(), instance.name().into())).or_default();
        journey.push((instance.uid().into(), instance.text("/status/nodeName").into()));
        journey.dedup();
    }
    for (pool, replicas) in pools {
        ensure!(running.get(pool).unwrap_or(&0) + 1 >= *replicas, "two of pool {pool} are down");
    }
    Ok(())
}

/// Each as its action, the host that it leaves and the one that it goes to.
fn steps_taken(journeys: &Journeys, first: &Journeys, last: &[String]) -> Vec<String> {
    let mut steps = Vec::new();
    for (key @ (_, name), journey) in journeys {
        steps.extend((!first.contains_key(key)).then(|| format!("Start {}", journey[0].1)));
        steps.extend(journey.array_windows().map(|[(run, from), (next_run, to)]| {
            match (run == next_run, from == to) {
                (true, _) => format!("Migrate {from} {to}"),
                (false, false) => format!("Restart {from} {to}"),
                (false, true) => format!("Stop {from}"),
            }
        }));
        steps.extend((!last.contains(name)).then(|| format!("Replace {}", journey.last().unwrap().1)));
    }
    steps.sort();
    steps
}

fn steps_foretold(preview: &Value) -> Vec<String> {
    let describe =
        |step: &Value| ["/action", "/host", "/target"].map(|field| step.text(field)).join(" ").trim().to_owned();
    let mut steps: Vec<_> = preview.list("/waves").iter().flat_map(|wave| wave.list("/steps")).map(describe).collect();
    steps.sort();
    steps
}

scenario!(
    a_job_that_is_killed_at_each_step_patches_every_host_once_by_the_steps_of_its_preview,
    "patch",
    alone | _ | {},
    |scene| {
        scene.hosts(&[("east", 64); 4]).await?;
        for (host, gpus) in [("h1", 2), ("h2", 2), ("h3", 2)] {
            scene.api.patch_status("Node", &scene.node(host), gpu_host(gpus)["status"].take()).await?;
        }
        scene.cluster(persistent_addresses()).await?;
        let terms = any_of([label_in(HOSTNAME, &["patch-h3", "patch-h4"])]);
        let tied = json!({"placement": {"maxPerHost": 1, "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
        let pools = [
            ("web", 3, json!({})),
            ("trainer", 2, merged(gpu_machine(), root_disk())),
            ("batch", 2, gpu_machine()),
            ("ledger", 2, merged(tied, merged(root_disk(), data_disk()))),
        ];
        for (name, replicas, spec) in &pools {
            scene.pool(name, *replicas as u32, spec.clone()).await?;
        }
        let pools = pools.map(|(name, replicas, _)| (name, replicas));
        scene.available(9).await?;
        let disks = async || {
            Ok::<_, anyhow::Error>(BTreeSet::from_iter(
                scene.all("DataVolume").await?.iter().map(|disk| disk.uid().to_owned()),
            ))
        };
        let disks_before = disks().await?;
        let (status, preview) = scene.berth(&["maintain", "--max-unavailable=2"]).await?;
        let foretold = steps_foretold(&preview);
        let ways = BTreeSet::from_iter(foretold.iter().filter_map(|step| step.split(' ').next()));
        assert_eq!((status, ways), (0, ["Migrate", "Replace", "Restart", "Start", "Stop"].into()), "{preview:#}");

        let mut journeys = Journeys::new();
        follow(scene, &mut journeys, &pools).await?;
        let first = journeys.clone();
        let command = format!("{}; sleep 1", scene.patch_command());
        let mut kills = 0;
        let job = async {
            loop {
                let before = scene.step_of_job().await?;
                let mut run =
                    scene.berth_command(&["maintain", "--max-unavailable=2", "--apply", "--run", &command])?;
                let mut run = run.stdout(Stdio::null()).spawn()?;
                while scene.step_of_job().await? == before && run.try_wait()?.is_none() {
                    follow(scene, &mut journeys, &pools).await?;
                    tokio::time::sleep(Duration::from_millis(30)).await;
                }
                if let Some(status) = run.try_wait()? {
                    ensure!(status.success(), "it ended with {status}");
                }
                run.kill().await?;
                if scene.api.find("ConfigMap", RECORD).await?.is_none() {
                    return anyhow::Ok(());
                }
                kills += 1;
                scene.expire_lock().await?;
            }
        };
        tokio::time::timeout(PATIENCE, job).await??;

        follow(scene, &mut journeys, &pools).await?;
        assert!(kills >= 3 * preview.list("/waves").len(), "it was killed only {kills} times");
        assert_eq!(scene.patched(), ["patch-h1", "patch-h2", "patch-h3", "patch-h4"]);
        assert_eq!(steps_taken(&journeys, &first, &scene.names(INSTANCE).await?), foretold, "{preview:#}");
        assert_eq!((disks().await?, scene.cordoned().await?), (disks_before, Vec::new()));
        scene.available(9).await?;
        scene.has_no_trace_of_a_job().await?;
    }
);

scenario!(a_job_hands_over_stops_at_failures_and_keeps_to_its_own_cordons, "by-hand", alone | _ | {}, |scene| {
    scene.hosts(&[("east", 64); 3]).await?;
    scene.cluster(persistent_addresses()).await?;
    scene.pool("web", 2, json!({})).await?;
    scene.available(2).await?;
    scene.host("h4", "east", 64, json!({"spec": {"unschedulable": true}})).await?;
    let waves = scene.berth(&["maintain"]).await?.1["waves"].take();
    let [first, second, third, last] = [0, 1, 2, 3].map(|at| waves[at].text("/hosts/0").to_owned());

    // A Pod that no controller would make again keeps its host out of the job, and no other.
    scene.apply([load("bare", &last, "1Mi")]).await?;
    let (status, handed) = scene.berth(&["maintain", "--apply"]).await?;
    assert_eq!((status, &handed["empty"], &handed["finished"]), (0, &json!([first]), &json!(false)));
    assert!(scene.cordoned().await?.contains(&first) && !scene.running_on().await?.contains(&first));
    assert_eq!(scene.berth(&["maintain", "by-hand-h1", "--apply"]).await?.0, 1, "it joined a job for other hosts");

    let command = scene.patch_command();
    let apply = ["maintain", "--apply", "--timeout=20s", "--run", &command];
    for file in ["hold".to_owned(), format!("fail-{second}")] {
        fs::write(scene.command_dir().join(file), "")?;
    }
    let running = scene.berth_command(&apply)?.stdout(Stdio::null()).spawn()?;
    settles("the command to run", [second.as_str()], async || Ok(scene.patched())).await?;
    let rival = scene.berth_command(&apply)?.output().await?;
    assert!(String::from_utf8(rival.stderr)?.contains("another berth maintain is running"));
    fs::remove_file(scene.command_dir().join("hold"))?;
    assert_eq!(running.wait_with_output().await?.status.code(), Some(1));
    assert!(scene.cordoned().await?.contains(&second) && scene.patched() == [second.as_str()]);

    fs::remove_file(scene.command_dir().join(format!("fail-{second}")))?;
    let ended = scene.berth_command(&apply)?.output().await?;
    let report: Value = serde_json::from_slice(&ended.stdout)?;
    assert!(String::from_utf8(ended.stderr)?.contains(&format!("the job has ended without {last};")));
    assert_eq!(
        (ended.status.code(), &report["finished"], report.text("/blocked/0/host")),
        (Some(1), &json!(true), last.as_str()),
        "{report:#}"
    );
    assert_eq!(BTreeSet::from_iter(scene.patched()), [second, third].into());
    assert_eq!(scene.cordoned().await?, ["by-hand-h4"]);

    scene.api.delete("Pod", &scene.key("bare")).await?;
    let left = scene.berth(&["maintain"]).await?.1;
    assert_eq!((left.list("/waves").len(), &left["waves"][0]["hosts"]), (1, &json!([last])));
    let paused = scene.all(INSTANCE).await?.remove(0);
    scene.api.patch("VirtualMachine", &paused.key(), json!({"spec": {"runStrategy": "Halted"}})).await?;
    scene.says("BerthMachine", "Ready", "VMStopped").await?;
    let refused = scene.berth_command(&["maintain", "--apply", "--timeout=1s"])?.output().await?;
    assert!(String::from_utf8(refused.stderr)?.contains("pool by-hand/by-hand/web is not healthy"));
    let (status, report) = scene.berth(&[&apply[..], &["--despite=by-hand/by-hand/web"]].concat()).await?;
    assert_eq!((status, report.list("/done").len(), scene.cordoned().await?), (0, 4, vec!["by-hand-h4".into()]));
    scene.has_no_trace_of_a_job().await?;

    scene.berth(&["maintain", "--apply", "--despite=by-hand/by-hand/web"]).await?;
    ensure!(scene.berth_command(&["maintain", "--abort"])?.status().await?.success());
    assert_eq!(scene.cordoned().await?, ["by-hand-h4"]);
    scene.has_no_trace_of_a_job().await?;
});

scenario!(a_control_plane_keeps_its_quorum_through_a_job, "patch-quorum", alone | _ | {}, |scene| {
    control_plane::start(scene, &["east"; 4], json!({}), json!({})).await?;
    let command = scene.patch_command();
    let mut run = scene.berth_command(&["maintain", "--max-unavailable=100%", "--apply", "--run", &command])?;
    let mut run = run.stdout(Stdio::null()).spawn()?;
    let job = async {
        loop {
            let running = scene.running_on().await?.len();
            ensure!(running >= 2, "only {running} control-plane machines run");
            if let Some(status) = run.try_wait()? {
                return Ok(status);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    assert!(tokio::time::timeout(PATIENCE * 2, job).await??.success());
    assert_eq!(scene.patched(), ["h1", "h2", "h3", "h4"].map(|host| scene.node(host)));
    scene.available(3).await?;
});

scenario!(a_job_on_two_sites_drains_each_as_its_own_administrator, "patch-sites", alone with_a_second_site, |scene| {
    scene.hosts(&[("home", 64); 2]).await?;
    let far = Site::join(scene, "dc2", true).await?;
    far.scene.host("h2", "dc2", 64, json!({})).await?;
    scene.cluster(json!({"zones": [{"name": "home"}, merged(far.zone(), json!({"controlPlane": false}))]})).await?;
    scene.pool("web", 2, spread()).await?;
    scene.available(2).await?;
    let command = format!(r#"echo "$BERTH_SITE/$BERTH_HOST" >>{}/patched"#, scene.command_dir().display());
    let apply = ["maintain", "--apply", "--run", &command];
    let as_administrator_of = |site: &Scene| format!("--site-kubeconfig=dc2={}/kubeconfig", site.dir.display());

    // The hosts at home have the same names, and would be drained in place of the site's.
    let mistaken = scene.berth_command(&apply)?.arg(as_administrator_of(scene)).arg("--timeout=5s").output().await?;
    let complaint = String::from_utf8(mistaken.stderr)?;
    assert!(complaint.contains("leads to another cluster than site dc2"), "{complaint}");
    scene.has_no_trace_of_a_job().await?;

    let as_tenant = scene.berth_command(&apply)?.output().await?;
    let complaint = String::from_utf8(as_tenant.stderr)?;
    assert!(complaint.contains("--site-kubeconfig dc2=FILE"), "{complaint}");
    assert_eq!((scene.patched(), scene.cordoned().await?), (Vec::new(), Vec::new()));

    let (status, report) = scene.berth(&[&apply[..], &[&as_administrator_of(&far.scene)]].concat()).await?;
    assert_eq!((status, report.list("/waves").len()), (0, 2), "{report:#}");
    assert_eq!(scene.patched(), ["dc2/patch-sites-h1", "dc2/patch-sites-h2", "local/patch-sites-h1", "local/patch-sites-h2"]);
    scene.available(2).await?;
    assert_eq!((scene.running_on().await?.len(), far.scene.running_on().await?.len()), (1, 1));
    scene.has_no_trace_of_a_job().await?;
    assert_eq!(far.scene.hosts_where(has_mark_of_a_job).await?, [""; 0]);
});

scenario!(a_restart_that_its_planned_host_refuses_goes_to_another, "refused-pin", |scene| {
    scene.host("h1", "east", 64, gpu_host(1)).await?;
    let machine = scene.movable_machine(merged(gpu_machine(), root_disk())).await?;
    scene.host("h2", "east", 64, gpu_host(1)).await?;
    scene.host("h3", "east", 64, gpu_host(1)).await?;
    scene.apply([repelling("rival", &scene.node("h2"))]).await?;
    let unpatched = json!({"key": "berth.cluster.x-k8s.io/unpatched", "effect": "PreferNoSchedule"});
    scene.edit_host("h1", json!({"taints": [unpatched]})).await?;
    let planned = json!({"host": scene.node("h1"), "target": {"host": scene.node("h2")}});
    let planned = annotated("berth.cluster.x-k8s.io/planned-move", planned.to_string());
    scene.api.patch("BerthMachine", &scene.key(&machine), planned).await?;
    let disk = scene.all("DataVolume").await?.remove(0);

    let drain = scene.start_drain("h1")?;
    scene.fence_names(&machine, &scene.node("h2"), true).await?;
    ends(drain).await?;
    scene.runs_as("web", "h3:1").await?;
    scene.fence_names(&machine, &scene.node("h2"), false).await?;
    scene.available(1).await?;
    assert_eq!((scene.machine_of("web").await?, scene.all("DataVolume").await?[0].uid()), (machine, disk.uid()));
});
