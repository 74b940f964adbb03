//! One scenario's corner of a lab: a namespace, and hosts that only its machines select.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use berth_lab::{
    Api, Lab, Settings, demo, eventually,
    manifests::{Object, merged},
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit},
};

use crate::objects::{self, SCENE};

pub(crate) const PATIENCE: Duration = Duration::from_secs(420);

pub(crate) struct Scene {
    /// Also its namespace and its Cluster's name.
    pub id: String,
    pub api: Api,
    pub dir: PathBuf,
    own_lab: Option<Arc<OwnLab>>,
}

/// Each lab has API servers of its own. With more at once, all of them answer in seconds and none ends sooner.
static OWN_LABS: Semaphore = Semaphore::const_new(2);

/// Two scenarios with one id would share a namespace.
static IDS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub(crate) struct OwnLab {
    lab: Lab,
    _turn: SemaphorePermit<'static>,
}

/// Waits until `read` gives `expected`.
pub(crate) async fn settles<T: PartialEq<E> + Debug, E: Debug>(
    what: &str,
    expected: E,
    mut read: impl AsyncFnMut() -> Result<T>,
) -> Result<()> {
    let attempt = async || {
        let found = read().await?;
        ensure!(found == expected, "found {found:?}, expected {expected:?}");
        Ok(())
    };
    eventually(what, PATIENCE, attempt).await
}

impl Scene {
    /// With `changes`, it starts a lab of its own.
    pub(crate) async fn new(id: &str, changes: Option<fn(&mut Settings)>) -> Result<Self> {
        ensure!(IDS.lock().unwrap().insert(id.into()), "another scenario has the id {id}");
        let mut dir = PathBuf::from(std::env::var("LAB_DIR").context("LAB_DIR is not set; run `make test`")?);
        let mut own_lab = None;
        if let Some(change) = changes {
            dir = dir.join(id);
            let mut settings = Settings {
                release: None,
                elects_leader: false,
                manager_args: Vec::new(),
                ..Settings::from_environment()?
            };
            change(&mut settings);
            let _turn = OWN_LABS.acquire().await?;
            own_lab = Some(Arc::new(OwnLab { lab: Lab::start(&settings, &dir, &[], |_| {}).await?, _turn }));
        }
        Self::at(id, dir, own_lab).await
    }

    /// In the lab that runs in `dir`.
    pub(crate) async fn at(id: &str, dir: PathBuf, own_lab: Option<Arc<OwnLab>>) -> Result<Self> {
        let scene = Self { id: id.into(), api: Api::open(&dir.join("kubeconfig")).await?, dir, own_lab };
        scene.api.create(&objects::namespace(id)).await?;
        Ok(scene)
    }

    /// Another namespace in the same lab.
    pub(crate) async fn beside(&self, id: &str) -> Result<Self> {
        self.api.create(&objects::namespace(id)).await?;
        Ok(Self { id: id.into(), api: self.api.clone(), dir: self.dir.clone(), own_lab: self.own_lab.clone() })
    }

    /// The same namespace on one of its lab's other sites.
    pub(crate) async fn on_site(&self, site: &str) -> Result<Self> {
        Self::at(&self.id, berth_lab::site_dir(&self.dir, site), self.own_lab.clone()).await
    }

    /// The `namespace/name` of one of its objects.
    pub(crate) fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.id)
    }

    /// The Node's name of one of its hosts.
    pub(crate) fn node(&self, host: &str) -> String {
        format!("{}-{host}", self.id)
    }

    pub(crate) async fn host(&self, name: &str, zone: &str, gib: u32, changes: Value) -> Result<()> {
        let labels = merged(objects::cpu_labels(objects::CPU_MODEL), json!({SCENE: self.id}));
        let host = merged(demo::host(&self.node(name), zone, gib), json!({"metadata": {"labels": labels}}));
        self.api.create(&merged(host, changes)).await
    }

    /// Hosts h1, h2 and so on, each given as its zone and GiB.
    pub(crate) async fn hosts(&self, hosts: &[(&str, u32)]) -> Result<()> {
        for (number, (zone, gib)) in (1..).zip(hosts) {
            self.host(&format!("h{number}"), zone, *gib, json!({})).await?;
        }
        Ok(())
    }

    pub(crate) async fn apply(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        for object in objects {
            self.api.apply(&merged(object, json!({"metadata": {"namespace": self.id}}))).await?;
        }
        Ok(())
    }

    pub(crate) async fn cluster(&self, spec: Value) -> Result<()> {
        self.apply(objects::cluster(&self.id, spec)).await
    }

    /// `changes` is merged into a small machine that selects this scene's hosts.
    pub(crate) fn machine_spec(&self, changes: Value) -> Value {
        merged(objects::machine_spec(json!({"placement": {"nodeSelector": {SCENE: self.id}}})), changes)
    }

    pub(crate) async fn pool(&self, name: &str, replicas: u32, changes: Value) -> Result<()> {
        self.apply(objects::pool(&self.id, name, replicas, self.machine_spec(changes))).await
    }

    pub(crate) async fn lone_machine(&self, name: &str, changes: Value) -> Result<()> {
        self.apply(objects::lone_machine(&self.id, name, self.machine_spec(changes))).await
    }

    pub(crate) async fn edit_pool(&self, pool: &str, spec: Value) -> Result<()> {
        self.api.patch("MachineDeployment", &self.key(pool), json!({"spec": spec})).await.map(drop)
    }

    /// Starts a rollout.
    pub(crate) async fn upgrade(&self, pool: &str) -> Result<()> {
        self.edit_pool(pool, json!({"template": {"spec": {"version": "v1.34.3"}}})).await
    }

    /// Deletes a Cluster with a kubeadm control plane, whose API server would slow the scenarios that follow.
    pub(crate) async fn retire(&self, cluster: &str) -> Result<()> {
        self.api.delete("Cluster", &self.key(cluster)).await
    }

    pub(crate) async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.api.get(kind, &self.key(name)).await
    }

    pub(crate) async fn all(&self, kind: &str) -> Result<Vec<Value>> {
        self.api.list(kind, &self.id, "").await
    }

    pub(crate) async fn names(&self, kind: &str) -> Result<Vec<String>> {
        Ok(self.all(kind).await?.iter().map(|object| object.name().into()).collect())
    }

    pub(crate) async fn of_pool(&self, kind: &str, pool: &str) -> Result<Vec<Value>> {
        self.api.list(kind, &self.id, &format!("cluster.x-k8s.io/deployment-name={pool}")).await
    }

    /// Where the scheduler has really put a pool's running VMs, such as `h1:2 h2:1`.
    pub(crate) async fn spread(&self, pool: &str) -> Result<String> {
        let mut counts: BTreeMap<String, u32> = BTreeMap::new();
        for instance in self
            .of_pool("VirtualMachineInstance", pool)
            .await?
            .iter()
            .filter(|instance| instance.text("/status/phase") == "Running")
        {
            *counts.entry(instance.text("/status/nodeName").rsplit('-').next().unwrap().into()).or_default() += 1;
        }
        Ok(counts.iter().map(|(host, count)| format!("{host}:{count}")).collect::<Vec<_>>().join(" "))
    }

    pub(crate) async fn runs_as(&self, pool: &str, expected: &str) -> Result<()> {
        settles(&format!("pool {pool} to run"), expected, async || self.spread(pool).await).await
    }

    /// Waits until Cluster API has exactly `count` Machines, all available.
    pub(crate) async fn available(&self, count: usize) -> Result<()> {
        settles("available Machines", vec!["Available"; count], async || {
            let state = |machine: &Value| match machine.is("Available") {
                true => "Available".to_owned(),
                false => format!("{}: {}", machine.name(), machine.condition("Available").text("/message")),
            };
            Ok(self.all("Machine").await?.iter().map(state).collect::<Vec<_>>())
        })
        .await
    }

    /// The zone that the group records for a pool.
    pub(crate) async fn zone_of(&self, pool: &str) -> Result<String> {
        let attempt = async || {
            let group = self.get("VirtualMachineGroup", &self.id).await?;
            let record = group
                .list("/spec/pools")
                .iter()
                .find(|record| record["name"] == pool)
                .context("the pool has no record")?;
            Ok(record.text("/zone").into())
        };
        eventually("a decision", PATIENCE, attempt).await
    }

    /// Replaces the group's records, and waits until Berth has seen that, since its watches keep no common order.
    pub(crate) async fn edit_records(&self, pools: Value) -> Result<()> {
        let edited =
            self.api.patch("VirtualMachineGroup", &self.key(&self.id), json!({"spec": {"pools": pools}})).await?;
        settles("Berth to see the edit", true, async || {
            let group = self.get("VirtualMachineGroup", &self.id).await?;
            Ok(group.condition("Ready")["observedGeneration"].as_u64() >= edited["metadata"]["generation"].as_u64())
        })
        .await
    }

    /// Waits until an object of `kind` has a condition with this reason, and returns the condition's message.
    pub(crate) async fn says(&self, kind: &str, condition: &str, reason: &str) -> Result<String> {
        let attempt = async || {
            let conditions: Vec<_> =
                self.all(kind).await?.iter().map(|object| object.condition(condition).clone()).collect();
            let found = conditions.iter().find(|condition| condition["reason"] == reason);
            Ok(found.with_context(|| format!("found {conditions:?}"))?.text("/message").into())
        };
        eventually(&format!("{kind} to say {reason}"), PATIENCE, attempt).await
    }

    pub(crate) async fn has_none(&self, kind: &str) -> Result<()> {
        settles(&format!("every {kind} to go"), [""; 0], async || self.names(kind).await).await
    }

    pub(crate) async fn are_gone(&self, machines: &[String]) -> Result<()> {
        let left = async || Ok(self.names("Machine").await?.iter().filter(|name| machines.contains(name)).count());
        settles("the outgoing Machines", 0, left).await
    }

    pub(crate) async fn guest(&self) -> Result<Api> {
        Api::open(&self.dir.join("guest.kubeconfig")).await
    }

    /// Berth's requests, watches and the lease aside.
    pub(crate) fn requests(&self) -> Result<Vec<Value>> {
        let log = std::fs::read_to_string(self.dir.join("audit.log"))?;
        Ok(log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|event| event["verb"] != "watch" && event["objectRef"]["resource"] != "leases")
            .collect())
    }

    /// Berth's writes to this scene's objects of one resource.
    pub(crate) fn writes_to(&self, resource: &str) -> Result<usize> {
        let is_write = |event: &&Value| !matches!(event.text("/verb"), "get" | "list");
        let is_here =
            |event: &&Value| event["objectRef"]["namespace"] == self.id && event["objectRef"]["resource"] == resource;
        Ok(self.requests()?.iter().filter(is_write).filter(is_here).count())
    }

    /// The lab that this scene has to itself.
    pub(crate) fn lab(&self) -> &Lab {
        &self.own_lab.as_ref().unwrap().lab
    }

    /// Ends the manager of this scene's own lab, which then starts another.
    pub(crate) async fn end_manager(&self, signal: Signal) -> Result<()> {
        let manager = &self.lab().manager;
        let old = manager.pid()?;
        manager.signal(signal);
        settles("a new manager", true, async || Ok(manager.pid()? != old)).await
    }

    pub(crate) async fn crash_manager(&self) -> Result<()> {
        self.end_manager(Signal::KILL).await
    }

    /// Restarts the manager, with other arguments from now on.
    pub(crate) async fn restart_manager_with(&self, args: &str) -> Result<()> {
        std::fs::write(self.dir.join("manager.args"), args)?;
        self.crash_manager().await
    }

    /// The status line and body of one of the manager's diagnostics.
    pub(crate) async fn manager_page(&self, path: &str) -> Result<String> {
        let mut stream = TcpStream::connect(std::fs::read_to_string(self.dir.join("manager.address"))?.trim()).await?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await?;
        Ok(answer)
    }

    /// Runs clusterctl on this scene's lab.
    pub(crate) async fn clusterctl(&self, args: &[&str], variables: &[(&str, &str)]) -> Result<String> {
        berth_lab::clusterctl(&Settings::from_environment()?, &self.dir, args, variables).await
    }

    /// The kubeconfig of this scene's lab, as an administrator.
    pub(crate) fn kubeconfig(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&std::fs::read(self.dir.join("kubeconfig"))?)?)
    }

    /// A run of `berth` on this scene's namespace, which ends when it is dropped.
    pub(crate) fn berth_command(&self, args: &[&str]) -> Result<tokio::process::Command> {
        let mut command = tokio::process::Command::new(Settings::from_environment()?.bin_dir.join("berth"));
        command.args(args).args(["-o", "json", "-n", &self.id, "--kubeconfig"]).arg(self.dir.join("kubeconfig"));
        command.kill_on_drop(true);
        Ok(command)
    }

    /// Runs it, and returns its exit status and JSON.
    pub(crate) async fn berth(&self, args: &[&str]) -> Result<(i32, Value)> {
        let output = self.berth_command(args)?.output().await?;
        let json = serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        Ok((output.status.code().unwrap_or(-1), json))
    }
}
