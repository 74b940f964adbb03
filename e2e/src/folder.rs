//! A lab's folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

/// All that a lab writes in its folder. Nothing else there is touched.
const OWN_FILES: [&str; 16] = [
    "sites",
    "disks",
    "guests",
    "clusterctl",
    "manager.address",
    "kubeconfig",
    "guest.kubeconfig",
    "manager.args",
    "manager.kubeconfig",
    "manager.pid",
    "audit.log",
    "etcd",
    "logs",
    "pki",
    ".kube",
    MARKER,
];
const MARKER: &str = ".berth-lab";

/// Clears what an earlier lab left, and refuses to overwrite anything else.
pub(crate) fn claim_folder(dir: &Path) -> Result<(PathBuf, fs::File)> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let dir = dir.canonicalize()?;
    let existing: Vec<_> = OWN_FILES.iter().map(|file| dir.join(file)).filter(|path| path.exists()).collect();
    ensure!(
        existing.is_empty() || dir.join(MARKER).exists(),
        "{} exists and is not a lab's; choose another LAB_DIR",
        existing[0].display()
    );
    let lock = fs::File::create(dir.join(MARKER))?;
    lock.try_lock()
        .ok()
        .with_context(|| format!("a lab is running in {}; stop it, or choose another LAB_DIR", dir.display()))?;
    for path in existing.iter().filter(|path| !path.ends_with(MARKER)) {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    fs::create_dir(dir.join("logs"))?;
    Ok((dir, lock))
}

/// Holds the `kubeconfig` of one more site of the lab in `dir`.
pub fn site_dir(dir: &Path, site: &str) -> PathBuf {
    dir.join("sites").join(site)
}
