//! The network of real guests: a bridge for the Pod network and one for a second interface, DHCP on both, and nftables for
//! Services. It has no route out.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    net::{Ipv4Addr, SocketAddrV4},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::atomic::{AtomicU16, Ordering},
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::{isolation::Isolation, programs::Programs};

const BRIDGE: &str = "pods";
const SECOND_BRIDGE: &str = "storage";
const GATEWAY: u8 = 1;
const HOSTS: std::ops::RangeInclusive<u8> = 2..=254;
/// The rest are left for address pools.
const LEASED: std::ops::RangeInclusive<u8> = 2..=199;
pub(crate) const CLUSTER_IPS: &str = "10.96.0.0/16";
const BALANCER_IPS: &str = "10.245.0.0/16";

fn address(host: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 244, 0, host)
}

fn mac_address(host: u8) -> String {
    format!("02:00:00:00:00:{host:02x}")
}

/// The part of the templates' default Pod range that a guest gives to its own Pods.
fn pod_subnet(host: u8) -> String {
    format!("10.243.{host}.0/24")
}

/// An address and port of a Service, and where it leads.
pub(crate) type Frontend = (SocketAddrV4, Vec<SocketAddrV4>);

pub(crate) struct Network {
    /// The guests' file system, which has `nft`.
    system: PathBuf,
    /// By the uid of what keeps the address.
    leases: Mutex<BTreeMap<String, u8>>,
    balancers: AtomicU16,
    frontends: Mutex<Vec<Frontend>>,
}

impl Network {
    pub(crate) fn start(_: &Isolation, images: &Path, programs: &Programs) -> Result<Self> {
        let mut commands = format!(
            "link set lo up
            link add {BRIDGE} address 02:00:00:00:00:{GATEWAY:02x} up type bridge
            address add {}/24 dev {BRIDGE}
            link add {SECOND_BRIDGE} address 02:00:00:00:01:{GATEWAY:02x} up type bridge
            address add 10.246.0.{GATEWAY}/24 dev {SECOND_BRIDGE}
            route add {CLUSTER_IPS} dev {BRIDGE}
            route add {BALANCER_IPS} dev {BRIDGE}\n",
            address(GATEWAY)
        );
        commands.extend(HOSTS.map(|host| format!("route add {} via {}\n", pod_subnet(host), address(host))));
        run(Command::new("ip").args(["-batch", "-"]), &commands)?;

        // These belong to the lab's namespace. A redirect would send a guest past the translation of addresses.
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        for interface in ["all", BRIDGE] {
            fs::write(format!("/proc/sys/net/ipv4/conf/{interface}/send_redirects"), "0")?;
        }
        let filters_bridges = Path::new("/proc/sys/net/bridge/bridge-nf-call-iptables");
        if filters_bridges.exists() {
            fs::write(filters_bridges, "0")?;
        }

        let network = Self {
            system: images.join("system"),
            leases: Mutex::default(),
            balancers: AtomicU16::new(1),
            frontends: Mutex::default(),
        };
        // In KubeVirt, each launcher tells its guest the Pod's address.
        let pods = LEASED.map(|host| format!("static_lease {} {}\n", mac_address(host), address(host)));
        network.serve_dhcp(programs, BRIDGE, "10.244.0", &String::from_iter(pods))?;
        network.serve_dhcp(programs, SECOND_BRIDGE, "10.246.0", "")?;
        // As under kube-proxy, a Service with no ready Pod refuses at once.
        let refuse = format!("ip daddr {{ {CLUSTER_IPS}, {BALANCER_IPS} }} reject");
        network.nft(&format!(
            "table ip lab {{
                chain services {{ }}
                chain arriving {{ type nat hook prerouting priority -100; jump services; }}
                chain local {{ type nat hook output priority -100; jump services; }}
                chain leaving {{ type nat hook postrouting priority 100; ct status dnat masquerade; }}
                chain unserved_arriving {{ type filter hook forward priority 0; {refuse}; }}
                chain unserved_local {{ type filter hook output priority 0; {refuse}; }}
            }}"
        ))?;
        Ok(network)
    }

    /// Every lease has a default route. `subnet` is the first three numbers of the bridge's addresses.
    fn serve_dhcp(&self, programs: &Programs, bridge: &str, subnet: &str, fixed_leases: &str) -> Result<()> {
        let name = format!("dhcp-{bridge}");
        let path = programs.dir.join("guests").join(&name);
        let file = path.display();
        let settings = format!(
            "interface {bridge}\nstart {subnet}.240\nend {subnet}.254\nlease_file {file}.leases\npidfile {file}.pid\n\
             opt subnet 255.255.255.0\nopt router {subnet}.{GATEWAY}\n{fixed_leases}"
        );
        fs::write(&path, settings)?;
        let mut server = Command::new(self.system.join("bin/busybox"));
        programs.start(&name, server.args(["udhcpd", "-f", "-a", "100"]).arg(&path), false).map(drop)
    }

    fn nft(&self, script: &str) -> Result<()> {
        run(Command::new("chroot").arg(&self.system).args(["/usr/sbin/nft", script]), "")
    }

    /// The address that `holder` keeps. Those of holders that no longer exist are used again last.
    pub(crate) fn lease(&self, holder: &str, exists: impl Fn(&str) -> bool) -> Result<Ipv4Addr> {
        let mut leases = self.leases.lock();
        if !leases.contains_key(holder) {
            if leases.len() == LEASED.len() {
                leases.retain(|holder, _| exists(holder));
            }
            let free = LEASED.into_iter().find(|host| leases.values().all(|held| held != host));
            leases.insert(holder.into(), free.context("every address of the lab's Pod network is in use")?);
        }
        Ok(address(leases[holder]))
    }

    pub(crate) fn new_balancer(&self) -> Ipv4Addr {
        let [high, low] = self.balancers.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        Ipv4Addr::new(10, 245, high, low)
    }

    /// Sends each new connection to a random backend. Open ones stay where they are, even if that is gone.
    pub(crate) fn serve(&self, frontends: Vec<Frontend>) -> Result<()> {
        let mut served = self.frontends.lock();
        if *served == frontends {
            return Ok(());
        }
        let mut script = String::from("flush chain ip lab services\n");
        for (front, backends) in &frontends {
            for (backend, left) in backends.iter().zip((1..=backends.len()).rev()) {
                let is_for_it = format!("ip daddr {} tcp dport {}", front.ip(), front.port());
                script +=
                    &format!("add rule ip lab services {is_for_it} numgen random mod {left} 0 dnat to {backend}\n");
            }
        }
        self.nft(&script).map(|()| *served = frontends)
    }
}

/// What `power.sh` needs to connect the guest that has this address.
pub(super) fn variables(guest: Ipv4Addr) -> [(&'static str, String); 7] {
    let [.., host] = guest.octets();
    [
        ("BRIDGE", BRIDGE.into()),
        ("LINK", format!("guest{host}")),
        ("ADDRESS", guest.to_string()),
        ("MAC", mac_address(host)),
        ("SECOND_BRIDGE", SECOND_BRIDGE.into()),
        ("GATEWAY", address(GATEWAY).to_string()),
        ("POD_SUBNET", pod_subnet(host)),
    ]
}

fn run(command: &mut Command, input: &str) -> Result<()> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("it has no input")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
