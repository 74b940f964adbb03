//! Leader election on a Lease.
//!
//! Every write is conditional on the version that was read, and time is measured on this process's monotonic
//! clock, so clocks need not agree. A leader stops writing well before anyone else may take its lease.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{RequestError, Server};

/// The pace of an election. Each of these must be longer than the next.
#[derive(Debug, Clone, Copy)]
pub struct LeaseTimes {
    /// How long others wait for a lease that is not renewed.
    pub lease: Duration,
    /// How long a leader writes after its last renewal. The rest of the lease is for requests under way.
    pub tenure: Duration,
    /// The pause between attempts to take or renew the lease.
    pub retry: Duration,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// The holder may have been given longer times than this process, and writes for as long as its own allow.
fn duration_of(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
    Duration::from_secs(seconds.try_into().unwrap_or(0))
}

/// One process's part in an election.
pub struct Election {
    /// A client of its own, so that a renewal never queues behind the reconcilers' requests.
    server: Server,
    namespace: String,
    name: String,
    identity: String,
    times: LeaseTimes,
    /// The lease as last written, and until when it allows writes.
    held: Mutex<Option<(Lease, Instant)>>,
}

impl Election {
    /// Stands for the Lease of this namespace and name.
    pub fn new(server: Server, namespace: String, name: String, identity: String, times: LeaseTimes) -> Self {
        Self { server, namespace, name, identity, times, held: Mutex::default() }
    }

    /// It reads the clock, so it is right at once in a process that has been frozen.
    pub fn is_leading(&self) -> bool {
        self.held.lock().as_ref().is_some_and(|(_, until)| Instant::now() < *until)
    }

    /// Returns once this manager leads.
    pub async fn acquire(&self) {
        let mut unchanged_since = None;
        loop {
            match timeout(self.times.tenure, self.try_to_acquire(&mut unchanged_since)).await {
                Ok(Ok(())) if self.is_leading() => return tracing::info!(lease = self.name, "leading"),
                Ok(Err(error)) if !error.is_conflict() => tracing::warn!(%error, "the lease cannot be had"),
                _ => {}
            }
            sleep(self.times.retry).await;
        }
    }

    /// For a process that must not queue. It waits out a holder that has died, and returns the name of one that lives.
    pub async fn acquire_unless_held(&self) -> Result<Option<String>, RequestError> {
        let mut unchanged_since: Option<(Lease, Instant)> = None;
        loop {
            let before = unchanged_since.as_ref().map(|(lease, _)| lease.clone());
            match self.try_to_acquire(&mut unchanged_since).await {
                Ok(()) if self.is_leading() => return Ok(None),
                Err(error) if !error.is_conflict() => return Err(error),
                _ => {}
            }
            if let Some((before, (now, _))) = before.zip(unchanged_since.as_ref())
                && let Some(holder) = holder(now).filter(|holder| before != *now && *holder != self.identity)
            {
                return Ok(Some(holder.into()));
            }
            sleep(self.times.retry).await;
        }
    }

    async fn try_to_acquire(&self, unchanged_since: &mut Option<(Lease, Instant)>) -> Result<(), RequestError> {
        let Some(lease) = self.server.get::<Lease>(&self.namespace, &self.name).await? else {
            return self.write(None).await;
        };
        let since = unchanged_since.take().filter(|(seen, _)| *seen == lease).map_or_else(Instant::now, |(_, at)| at);
        let (lease, _) = unchanged_since.insert((lease, since));
        let has_expired = since.elapsed() > duration_of(lease).max(self.times.lease);
        if holder(lease).is_none_or(|holder| holder == self.identity) || has_expired {
            self.write(Some(lease)).await?;
        }
        Ok(())
    }

    async fn write(&self, old: Option<&Lease>) -> Result<(), RequestError> {
        let started = Instant::now();
        let now = Some(MicroTime(Timestamp::now()));
        let mut spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: self.times.lease.as_millis().div_ceil(1000).try_into().ok(),
            renew_time: now.clone(),
            ..LeaseSpec::default()
        };
        if old.and_then(holder) != Some(&self.identity) {
            let transitions = old.map(|old| old.spec.as_ref().and_then(|spec| spec.lease_transitions).unwrap_or(0));
            (spec.acquire_time, spec.lease_transitions) = (now, Some(transitions.map_or(0, |count| count + 1)));
        }
        let lease = match old {
            Some(old) => self.server.update(old, json!({"spec": spec})).await?,
            None => {
                let namespace = Some(self.namespace.clone());
                let name = Some(self.name.clone());
                let metadata = ObjectMeta { namespace, name, ..ObjectMeta::default() };
                self.server.create(&json!(Lease { metadata, spec: Some(spec) })).await?
            }
        };
        *self.held.lock() = Some((lease, started + self.times.tenure));
        Ok(())
    }

    /// Renews the lease, and returns only when it is lost.
    pub async fn hold(&self) {
        loop {
            sleep(self.times.retry).await;
            let Some((lease, until)) = self.held.lock().clone().filter(|(_, until)| Instant::now() < *until) else {
                return;
            };
            match timeout_at(until, self.renew(&lease)).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::warn!(%error, "the lease was not renewed"),
                Err(_) => return,
            }
        }
    }

    async fn renew(&self, lease: &Lease) -> Result<(), RequestError> {
        match self.write(Some(lease)).await {
            // The answer to an earlier renewal may have been lost, or someone may have edited or deleted the lease.
            Err(error) if error.is_conflict() || error.is_not_found() => match self.own_lease().await? {
                Some(lease) => self.write(Some(&lease)).await,
                None => {
                    *self.held.lock() = None;
                    Ok(())
                }
            },
            other => other,
        }
    }

    async fn own_lease(&self) -> Result<Option<Lease>, RequestError> {
        let lease = self.server.get::<Lease>(&self.namespace, &self.name).await?;
        Ok(lease.filter(|lease| holder(lease) == Some(&self.identity)))
    }

    /// Lets the next manager start at once. If this fails, it waits for the lease to expire.
    pub async fn release(&self) {
        *self.held.lock() = None;
        let give_up = async {
            self.server.update(&self.own_lease().await.ok()??, json!({"spec": {"holderIdentity": null}})).await.ok()
        };
        let _ = timeout(self.times.retry, give_up).await;
    }
}
