//! How a ClusterClass's patch selects classes of workers.

/// Whether `pattern` selects `class`. It may start or end with `*`.
pub(crate) fn selects_class(pattern: &str, class: &str) -> bool {
    pattern == class
        || pattern.strip_prefix('*').is_some_and(|end| class.ends_with(end))
        || pattern.strip_suffix('*').is_some_and(|start| class.starts_with(start))
}
