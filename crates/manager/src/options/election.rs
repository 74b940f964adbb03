//! The flags of leader election.

use std::time::Duration;

use berth_runtime::{Election, LeaseTimes, Server};

use super::values::{period, switch};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Leader election", mut_arg("leader_elect", switch))]
pub(crate) struct ElectionOptions {
    /// Work only while holding a Lease
    #[arg(long)]
    pub leader_elect: bool,
    /// That Lease [default: one for this share of the work, in the Pod's namespace or the kubeconfig's]
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    leader_election_id: Option<String>,
    /// How long a standby waits for a Lease that is not renewed
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = period)]
    leader_elect_lease_duration: Duration,
    /// How long a leader goes on after its last renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    leader_elect_renew_deadline: Duration,
    /// The pause between attempts to take or renew the Lease
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period)]
    leader_elect_retry_period: Duration,
    /// Names this manager in the Lease, so that it takes over from itself at once after a restart [default: random]
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    pod_name: Option<String>,
}

impl ElectionOptions {
    pub(super) fn check(&self) -> Result<(), String> {
        let LeaseTimes { lease, tenure, retry } = self.times();
        if tenure >= lease {
            return Err("--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline, or two \
                        managers could write at once"
                .into());
        }
        if retry >= tenure {
            return Err("--leader-elect-renew-deadline must be longer than --leader-elect-retry-period, or the \
                        Lease would never be renewed in time"
                .into());
        }
        Ok(())
    }

    pub(super) fn times(&self) -> LeaseTimes {
        LeaseTimes {
            lease: self.leader_elect_lease_duration,
            tenure: self.leader_elect_renew_deadline,
            retry: self.leader_elect_retry_period,
        }
    }

    /// The Lease's namespace and name. The arguments count for what the flag leaves out.
    pub(super) fn lease<'a>(&'a self, namespace: &'a str, name: &'a str) -> (&'a str, &'a str) {
        let id = self.leader_election_id.as_deref().filter(|id| !id.is_empty()).unwrap_or(name);
        id.split_once('/').unwrap_or((namespace, id))
    }

    pub(crate) fn stand(&self, server: Server, usual_namespace: &str, usual_name: &str) -> Election {
        let (namespace, name) = self.lease(usual_namespace, usual_name);
        let given = self.pod_name.clone().filter(|name| !name.is_empty());
        let identity = given.unwrap_or_else(|| format!("berth-manager-{:016x}", fastrand::u64(..)));
        Election::new(server, namespace.into(), name.into(), identity, self.times())
    }
}
