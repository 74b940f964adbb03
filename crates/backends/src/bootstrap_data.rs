//! What is left of a VM's bootstrap data once its guest has joined.

use serde_json::{Value, json};

/// KubeVirt refuses a drive that is empty, even on the target of a migration.
const EMPTY_CLOUD_CONFIG: &str = "#cloud-config\n{}\n";

/// The keys of the modules that cloud-init runs at every boot. The others run once for a VM.
const KEYS_FOR_EVERY_BOOT: [&str; 12] = [
    "bootcmd",
    "create_hostname_file",
    "disable_ec2_metadata",
    "final_message",
    "fqdn",
    "growpart",
    "hostname",
    "manage_etc_hosts",
    "prefer_fqdn_over_hostname",
    "preserve_hostname",
    "resize_rootfs",
    "updates",
];

/// The part of `data` that later boots need, or `None` if that cannot be told.
pub(crate) fn remainder(data: &[u8], boots_again: bool) -> Option<String> {
    let as_json: Value = serde_json::from_slice(data).unwrap_or_default();
    if let Some(version) = as_json["ignition"]["version"].as_str() {
        return Some(json!({"ignition": {"version": version}}).to_string());
    }
    if !boots_again || data == EMPTY_CLOUD_CONFIG.as_bytes() {
        return Some(EMPTY_CLOUD_CONFIG.into());
    }
    of_cloud_config(std::str::from_utf8(data).ok()?)
}

/// The text may be a Jinja template, which no YAML parser reads, so it is cut at the lines that begin its top-level keys.
fn of_cloud_config(text: &str) -> Option<String> {
    let mut lines = text.lines().skip_while(|line| line.trim().is_empty()).peekable();
    let template_mark = lines.next_if(|line| line.starts_with("## template:"));
    let header = lines.next().filter(|line| line.trim_end() == "#cloud-config")?;
    let mut kept = Vec::new();
    let mut is_needed = None;
    for line in lines.filter(|line| !line.starts_with('#') && line.trim_end() != "---") {
        if !line.trim().is_empty() && !line.starts_with([' ', '-']) {
            is_needed = Some(KEYS_FOR_EVERY_BOOT.contains(&top_level_key(line)?));
        }
        match is_needed {
            Some(true) => kept.push(line),
            None if !line.trim().is_empty() => return None,
            _ => {}
        }
    }
    if kept.is_empty() {
        return Some(EMPTY_CLOUD_CONFIG.into());
    }
    Some(template_mark.into_iter().chain([header]).chain(kept).map(|line| format!("{line}\n")).collect())
}

fn top_level_key(line: &str) -> Option<&str> {
    let (key, _) = line.split_once(':')?;
    key.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter)).then_some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KUBEADM: &str = "## template: jinja\n#cloud-config\n\nwrite_files:\n-   path: /etc/kubernetes/pki/ca.key\n    \
        content: |\n      bootcmd: the key\n\nbootcmd:\n  - echo {{ v1.local_hostname }}\n- modprobe overlay\nruncmd:\n  - kubeadm init\n";

    #[test]
    fn only_what_a_later_boot_needs_is_left() {
        let commands =
            "## template: jinja\n#cloud-config\nbootcmd:\n  - echo {{ v1.local_hostname }}\n- modprobe overlay\n";
        let ignition = r#"{"ignition": {"version": "3.4.0"}, "storage": {"files": ["the key"]}}"#;
        let talos = "version: v1alpha1\nmachine: {ca: the key}\n";
        for (case, data, boots_again, expected) in [
            ("a VM that runs once", KUBEADM, false, Some(EMPTY_CLOUD_CONFIG)),
            ("commands for every boot", KUBEADM, true, Some(commands)),
            ("lines that end as on Windows", &KUBEADM.replace('\n', "\r\n"), true, Some(commands)),
            ("none for every boot", "#cloud-config\nruncmd: [kubeadm init]\n", true, Some(EMPTY_CLOUD_CONFIG)),
            ("Ignition", ignition, true, Some(r#"{"ignition":{"version":"3.4.0"}}"#)),
            ("an unknown format", talos, true, None),
            ("the same, on a VM that runs once", talos, false, Some(EMPTY_CLOUD_CONFIG)),
            ("flow style", "#cloud-config\n{bootcmd: [a], runcmd: [b]}\n", true, None),
            ("keys that are indented", "#cloud-config\n  bootcmd: [a]\n", true, None),
            ("a condition around keys", "#cloud-config\n{% if a %}\nbootcmd: [a]\n{% endif %}\n", true, None),
        ] {
            let left = remainder(data.as_bytes(), boots_again);
            assert_eq!(left.as_deref(), expected, "{case}");
            if let Some(left) = left {
                assert_eq!(remainder(left.as_bytes(), boots_again), Some(left), "{case}, a second time");
            }
        }
    }
}
