//! The open connections to one API server.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kube::{Client, Config};
use parking_lot::Mutex;

use crate::client::client;

/// An API server allows 100 streams on a connection, and a request past that would wait for a watch to end.
const WATCHES_PER_CLIENT: usize = 64;

pub(crate) struct Connections {
    config: Config,
    /// Each has one HTTP/2 connection, or a pool of HTTP/1 ones. There is always a first, which requests use.
    clients: Mutex<Vec<Arc<Client>>>,
    is_multiplexed: Arc<AtomicBool>,
}

impl Connections {
    pub(crate) fn new(config: Config) -> kube::Result<Self> {
        let is_multiplexed = Arc::<AtomicBool>::default();
        let clients = Mutex::new(vec![Arc::new(client(&config, is_multiplexed.clone())?)]);
        Ok(Self { config, clients, is_multiplexed })
    }

    pub(crate) fn for_request(&self) -> Client {
        Client::clone(&self.clients.lock()[0])
    }

    /// It counts as in use for as long as it is held.
    pub(crate) fn for_watch(&self) -> kube::Result<Arc<Client>> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.iter().find(|client| Arc::strong_count(client) <= WATCHES_PER_CLIENT) {
            return Ok(client.clone());
        }
        Ok(clients.push_mut(Arc::new(client(&self.config, self.is_multiplexed.clone())?)).clone())
    }

    pub(crate) fn is_multiplexed(&self) -> bool {
        self.is_multiplexed.load(Ordering::Relaxed)
    }

    /// When one connection is dead, the idle ones may be too, and each would cost a deadline to find out.
    pub(crate) fn replace(&self) {
        match client(&self.config, self.is_multiplexed.clone()) {
            Ok(client) => *self.clients.lock() = vec![Arc::new(client)],
            Err(error) => tracing::warn!(%error, "keeping the old connections, since no new client can be made"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn many_watches_leave_streams_for_requests() {
        let connections = Connections::new(Config::new(http::Uri::from_static("http://127.0.0.1:1"))).unwrap();
        let held: Vec<_> = (0..200).map(|_| connections.for_watch().unwrap()).collect();
        let sharing = |client| held.iter().filter(|other| Arc::ptr_eq(other, client)).count();
        assert_eq!(held.iter().map(sharing).max(), Some(WATCHES_PER_CLIENT));
    }
}
