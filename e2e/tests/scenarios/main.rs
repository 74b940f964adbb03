//! Scenarios in the lab. They need it running, so `cargo test` shows them as ignored; `make test` runs them.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

/// Declares a scenario. Its body gets a [`scene::Scene`] named after it, in the shared lab or one of its own.
macro_rules! scenario {
    ($(#[$doc:meta])* $name:ident, $id:literal, $(alone $args:expr,)? |$scene:ident| $body:block) => {
        $(#[$doc])*
        #[tokio::test]
        #[ignore = "needs the lab; run `make test`"]
        async fn $name() -> anyhow::Result<()> {
            let $scene = &crate::scene::Scene::new($id, None$(.or(Some(&$args[..])))?).await?;
            $body;
            Ok(())
        }
    };
}

mod actions;
mod admission;
mod adoption;
mod control_plane;
mod differential;
mod disks;
mod drains;
mod forecast;
mod hotplug;
mod lifecycle;
mod machines;
mod migration;
mod objects;
mod operation;
mod rollouts;
mod scaling;
mod scene;
mod tenants;
mod tight;
mod zones;
