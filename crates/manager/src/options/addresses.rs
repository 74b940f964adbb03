//! Where the manager serves its probes and its metrics.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::values::switch;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Probes and metrics", mut_arg("insecure_diagnostics", switch))]
pub(crate) struct Addresses {
    /// Serve /healthz and /readyz here, over HTTP; 0 for nowhere
    #[arg(long, value_name = "[IP]:PORT", default_value = "0", value_parser = address)]
    #[arg(alias = "health-probe-bind-address")]
    health_addr: Address,
    /// Serve /metrics here, over HTTPS, to those whom the management cluster allows; 0 for nowhere
    #[arg(long, value_name = "[IP]:PORT", default_value = "0", value_parser = address)]
    diagnostics_address: Address,
    /// Serve that address over HTTP, to anyone
    #[arg(long)]
    insecure_diagnostics: bool,
    /// Serve the probes and /metrics on this one port, over HTTP, to anyone
    #[arg(long, value_name = "PORT")]
    diagnostics_port: Option<u16>,
    /// The IP address of each of these that names none
    #[arg(long, value_name = "IP", env = "POD_IP", default_value = "127.0.0.1")]
    diagnostics_ip: IpAddr,
}

#[derive(Debug, Clone, Copy)]
enum Address {
    Nowhere,
    Port(u16),
    Whole(SocketAddr),
}

fn address(text: &str) -> Result<Address, String> {
    let parsed = match text.rsplit_once(':') {
        None => matches!(text, "" | "0").then_some(Address::Nowhere),
        Some(("", port)) => port.parse().ok().map(Address::Port),
        Some(("localhost", port)) => port.parse().ok().map(|port| Address::Whole((Ipv4Addr::LOCALHOST, port).into())),
        Some(_) => text.parse().ok().map(Address::Whole),
    };
    parsed.ok_or_else(|| "write it like :8443 or 127.0.0.1:8443, or 0 for nowhere".into())
}

impl Addresses {
    fn resolve(&self, address: Address) -> Option<SocketAddr> {
        match address {
            Address::Nowhere => None,
            Address::Port(port) => Some((self.diagnostics_ip, port).into()),
            Address::Whole(address) => Some(address),
        }
    }

    pub(crate) fn probes(&self) -> Option<SocketAddr> {
        self.resolve(self.health_addr)
    }

    pub(crate) fn guarded_metrics(&self) -> Option<SocketAddr> {
        self.resolve(self.diagnostics_address).filter(|_| !self.insecure_diagnostics)
    }

    pub(crate) fn open_metrics(&self) -> Vec<SocketAddr> {
        let insecure = self.insecure_diagnostics.then_some(self.diagnostics_address);
        let asked = [insecure, self.diagnostics_port.map(Address::Port)];
        asked.into_iter().flatten().filter_map(|address| self.resolve(address)).collect()
    }
}
