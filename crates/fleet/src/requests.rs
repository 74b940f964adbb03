//! Which of a machine's requests are worth naming to a person.

use berth_placement::Shape;

/// What a machine takes of a host, without the small things that every launcher takes.
pub fn notable_requests(shape: &Shape) -> impl Iterator<Item = (&str, i64)> {
    let is_routine =
        |name: &str| matches!(name, "pods" | "ephemeral-storage") || name.starts_with("devices.kubevirt.io/");
    shape.request.iter().filter(move |(name, _)| !is_routine(name))
}
