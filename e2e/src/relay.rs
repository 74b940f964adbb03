//! A TCP relay in front of an API server. It sees only bytes, so TLS and HTTP/2 run from end to end.

use std::{
    io,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use crate::manifests::Object;

/// Dropping it closes its port and its connections.
pub struct Relay {
    /// The kubeconfig that it was started for, leading through it.
    pub kubeconfig: Value,
    is_cut: watch::Sender<bool>,
    open: Arc<AtomicUsize>,
    _server: JoinSet<io::Result<()>>,
}

impl Relay {
    /// Starts one in front of the server of `kubeconfig`, whose certificate must be for 127.0.0.1.
    pub async fn start(mut kubeconfig: Value) -> Result<Self> {
        let upstream = kubeconfig.text("/clusters/0/cluster/server").strip_prefix("https://");
        let upstream = upstream.context("the server has no TLS")?.to_owned();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://{}", listener.local_addr()?).into();
        let is_cut = watch::Sender::new(false);
        let open = Arc::<AtomicUsize>::default();
        let server = accept(listener, upstream, is_cut.subscribe(), open.clone());
        Ok(Self { kubeconfig, is_cut, open, _server: JoinSet::from_iter([server]) })
    }

    /// While it is cut, connections stay open and no byte passes. Those that have met a cut close when it heals.
    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.open.load(Ordering::Relaxed)
    }
}

async fn accept(
    listener: TcpListener,
    upstream: String,
    is_cut: watch::Receiver<bool>,
    open: Arc<AtomicUsize>,
) -> io::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (mut client, _) = listener.accept().await?;
        let mut server = TcpStream::connect(&upstream).await?;
        let mut is_cut = is_cut.clone();
        let open = open.clone();
        connections.spawn(async move {
            open.fetch_add(1, Ordering::Relaxed);
            tokio::select! {
                biased;
                _ = is_cut.wait_for(|is_cut| *is_cut) => {}
                _ = copy_bidirectional(&mut client, &mut server) => {}
            }
            _ = is_cut.wait_for(|is_cut| !is_cut).await;
            open.fetch_sub(1, Ordering::Relaxed);
        });
    }
}
