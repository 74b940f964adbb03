//! Checks a machine's records before anything is done by them.

use std::time::Duration;

use berth_api::{keys, records};
use berth_fleet::unreadable_records;
use berth_model::key_of;

use super::{
    progress::{MachineVm, Progress},
    single_run,
};
use crate::{error::Error, guests::Reach};

/// Nothing tells when a connection to a guest has turned out to be impossible.
const GUEST_RETRY: Duration = Duration::from_secs(2);

impl MachineVm<'_> {
    /// Drops the records that cannot be read, and corrects one that the guest contradicts. Returns false if that cannot be
    /// told yet.
    pub(super) async fn check_records(&self, progress: &mut Progress) -> Result<bool, Error> {
        let machine = progress.machine.clone();
        for (key, why) in unreadable_records(&machine) {
            progress.correct(self.handles, key, None, &why).await?;
        }

        let Some(instance) = single_run::unrecorded_instance(&machine, self.vm) else { return Ok(true) };
        if matches!(self.handles.guests.reach(&key_of(&*self.tenant.cluster)), Reach::Connecting) {
            self.look_again_in(GUEST_RETRY);
            return Ok(false);
        }
        // A Node that is younger than this instance cannot have been registered by an earlier one.
        let registered = self.guest.and_then(|guest| guest.node_created(self.vm));
        if instance.created.as_ref().zip(registered).is_some_and(|(created, registered)| registered > *created) {
            let why =
                records::contradicted(keys::INSTANCE, "the instance that runs is the one that registered the Node");
            progress.correct(self.handles, keys::INSTANCE, Some(&instance.uid), &why).await?;
        }
        Ok(true)
    }
}
