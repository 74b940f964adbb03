//! What cloud-init and the kubelet make of Berth's network data.

use anyhow::{Result, ensure};
use berth_lab::{
    eventually,
    manifests::{self, Object, merged},
};
use serde_json::{Value, json};

use super::{Story, WORKERS};
use crate::{
    actions::INSTANCE,
    objects::{self, from_pool},
    scene::{PATIENCE, settles},
};

const NAME_SERVER: &str = "10.244.0.53";
const ELSEWHERE: &str = "10.247.0.0/24";

impl Story {
    /// Both networks offer a default route. The guests join no cluster.
    pub(super) async fn sets_up_two_interfaces_from_either_drive(&self) -> Result<()> {
        let second = json!({"name": "storage", "multus": "vlan", "mtu": 1400, "routes": [{"to": ELSEWHERE, "via": "10.246.0.1"}]});
        let fixed = json!({"addressesFromPools": [from_pool("storage", None)], "nameservers": [NAME_SERVER]});
        let guests = [
            (
                "leased",
                json!([{"name": "default", "nameservers": [NAME_SERVER]}, second]),
                "nocloud/network-config -k yaml",
            ),
            (
                "fixed",
                json!([{"name": "default"}, merged(second.clone(), fixed)]),
                "config_drive/openstack/latest/network_data.json -k network_data.json",
            ),
        ];
        let data = objects::secret("bootstrap", json!({"value": "#cloud-config\nbootcmd: [\"true\"]\n"}));
        self.scene.apply([data, objects::vlan(None), objects::address_pool("storage", &["10.246.0.10"])]).await?;
        for (name, networks, _) in &guests {
            let [vm, mut machine] =
                objects::lone_machine("oak", name, objects::machine_spec(json!({"networks": networks})));
            machine["spec"]["version"] = super::OLD_VERSION.into();
            self.scene.apply([vm, machine]).await?;
        }
        for (name, _, source) in guests {
            eventually("the guest's network", PATIENCE, async || self.check_interfaces(name).await).await?;
            self.check_netplan(name, source).await?;
            self.scene.api.delete("Machine", &self.scene.key(name)).await?;
        }
        self.scene.are_gone(&["leased".into(), "fixed".into()]).await?;
        self.scene.api.delete("Secret", "oak/bootstrap").await?;
        self.tell("two guests set up two interfaces each, one from each kind of drive");
        Ok(())
    }

    async fn check_interfaces(&self, vm: &str) -> Result<()> {
        let ip = async |words: &str| -> Result<Value> {
            Ok(serde_json::from_str(&self.lab.run_in_guest(vm, &format!("ip -json -4 {words}")).await?)?)
        };
        let pod_address = self.scene.get(INSTANCE, vm).await?["status"]["interfaces"][0]["ipAddress"].clone();
        ensure!(ip("address show enp1s0").await?[0]["addr_info"][0]["local"] == pod_address);
        let second = ip("address show enp2s0").await?[0].clone();
        ensure!(second["mtu"] == 1400 && second.text("/addr_info/0/local").starts_with("10.246.0."), "{second}");
        ensure!(ip(&format!("route show {ELSEWHERE}")).await?[0]["dev"] == "enp2s0");
        let defaults = ip("route show default").await?;
        let rank = |route: &Value| route["metric"].as_u64().unwrap_or(0);
        let is_behind = |later: &Value| rank(later) > rank(&defaults[0]);
        ensure!(defaults[0]["dev"] == "enp1s0" && defaults.list("").iter().skip(1).all(is_behind), "{defaults}");
        let links = self.lab.run_in_guest(vm, "cat /run/systemd/netif/links/*").await?;
        ensure!(links.contains(&format!("DNS={NAME_SERVER}")), "{links}");
        Ok(())
    }

    /// The lab's guests use networkd alone. Most images use netplan, for which cloud-init converts the same file here.
    async fn check_netplan(&self, vm: &str, source: &str) -> Result<()> {
        let convert =
            format!("cloud-init devel net-convert -D ubuntu -O netplan -d /run/np -p /var/lib/cloud/seed/{source}");
        let text = self.lab.run_in_guest(vm, &format!("{convert} >&2 && cat /run/np/etc/netplan/*")).await?;
        let ethernets = manifests::parse(&text)?.remove(0)["network"]["ethernets"].take();
        let [first, second] = ["enp1s0", "enp2s0"].map(|name| &ethernets[name]);
        assert!(first["dhcp4"] == true && first["match"].is_null() && text.contains(NAME_SERVER), "{text}");
        assert!(second["mtu"] == 1400 && second["routes"] == json!([{"to": ELSEWHERE, "via": "10.246.0.1"}]), "{text}");
        assert_eq!(second["dhcp4"] == true, second["dhcp4-overrides"]["route-metric"].is_u64(), "{text}");
        Ok(())
    }

    /// The lab gives this guest no address, so it joins only if cloud-init has set up the one in its network data. Its
    /// kubelet leaves the Node's addresses to a cloud provider, which would find none.
    pub(super) async fn joins_with_an_address_from_a_pool(&mut self) -> Result<()> {
        const ADDRESS: &str = "10.244.0.200";
        let mut template = self.scene.get("KubeadmConfigTemplate", WORKERS).await?;
        template["metadata"] = json!({"name": "oak-static"});
        template["spec"]["template"]["spec"]["joinConfiguration"]["nodeRegistration"]["kubeletExtraArgs"] =
            json!([{"name": "cloud-provider", "value": "external"}]);
        self.scene.apply([template, objects::vlan(None), objects::address_pool("vlan", &[ADDRESS])]).await?;
        let spec = objects::machine_spec(objects::on_vlan([from_pool("vlan", None)]));
        self.add_worker("oak-static", "oak-static", spec).await?;

        let machine = eventually("its Machine", PATIENCE, async || self.scene.machine_of("oak-static").await).await?;
        let internal = |object: Value| {
            let addresses = object.list("/status/addresses").iter().filter(|address| address["type"] == "InternalIP");
            Vec::from_iter(addresses.map(|address| address.text("/address").to_owned()))
        };
        let of_node = async |lab: &super::RealLab| Ok(internal(lab.kubectl(&["get", "node", &machine]).await?));
        settles("the Node's address", [ADDRESS], async || of_node(&self.lab).await).await?;
        // This is the rest of the cloud provider's work.
        let initialized = json!({"spec": {"providerID": format!("kubevirt://{machine}"), "taints": null}});
        self.lab.kubectl(&["patch", "node", &machine, &format!("--patch={initialized}")]).await?;
        self.is_whole("a guest joined with its address from a pool").await?;
        assert_eq!([of_node(&self.lab).await?, internal(self.scene.get("Machine", &machine).await?)], [[ADDRESS]; 2]);

        self.scene.api.delete("MachineDeployment", "oak/oak-static").await?;
        self.workers -= 1;
        self.scene.has_none("IPAddress").await
    }
}
