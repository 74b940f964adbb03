//! What `-f` names: files, directories and stdin.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use berth_api::WarningCode;
use walkdir::{DirEntry, WalkDir};

use crate::terminal::Warnings;

const LARGEST_FILE: u64 = 1 << 30;

/// What `-f` and `-R` say.
#[derive(Clone, Copy)]
pub(crate) struct Paths<'a> {
    pub given: &'a [PathBuf],
    pub is_recursive: bool,
}

impl Paths<'_> {
    /// Gives `take` each file's name and contents, in order.
    pub(crate) fn for_each_file(
        self,
        warnings: &Warnings,
        mut take: impl FnMut(&str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        for given in self.given {
            for path in self.expand(given, warnings).with_context(|| format!("cannot read {}", given.display()))? {
                let name = if path == Path::new("-") { "<stdin>".into() } else { path.to_string_lossy() };
                take(&name, &contents(&path).with_context(|| format!("cannot read {name}"))?)?;
            }
        }
        Ok(())
    }

    /// As with kubectl, a directory stands for its own manifests, and only with `-R` for those of its subdirectories.
    fn expand(self, path: &Path, warnings: &Warnings) -> Result<Vec<PathBuf>> {
        if path == Path::new("-") || !path.is_dir() {
            return Ok(vec![path.into()]);
        }
        if self.is_recursive {
            let all: Vec<_> = manifests_under(path).collect::<Result<_, _>>()?;
            ensure!(!all.is_empty(), "it has no .yaml, .yml or .json file");
            return Ok(all);
        }
        let mut own = Vec::new();
        let mut has_skipped = false;
        for entry in WalkDir::new(path).min_depth(1).max_depth(1).sort_by_file_name() {
            let entry = entry?.into_path();
            if !entry.is_dir() {
                own.extend(is_manifest(&entry).then_some(entry));
            } else if !is_hidden(&entry) && manifests_under(&entry).next().is_some() && !self.given.contains(&entry) {
                warnings.add(WarningCode::SkippedDirectory.because(format!("{} is not read; add -R", entry.display())));
                has_skipped = true;
            }
        }
        ensure!(
            !own.is_empty(),
            "it has no .yaml, .yml or .json file{}",
            if has_skipped { " of its own; add -R" } else { "" }
        );
        Ok(own)
    }
}

fn manifests_under(directory: &Path) -> impl Iterator<Item = walkdir::Result<PathBuf>> {
    let walk = WalkDir::new(directory).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let paths = walk.filter_entry(|entry| !is_hidden(entry.path())).map(|entry| entry.map(DirEntry::into_path));
    paths.filter(|path| path.as_ref().map_or(true, |path| !path.is_dir() && is_manifest(path)))
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_manifest(path: &Path) -> bool {
    let has_ending = |ending: &str| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending));
    !is_hidden(path) && ["yaml", "yml", "json"].into_iter().any(has_ending)
}

fn contents(path: &Path) -> Result<Vec<u8>> {
    if path == Path::new("-") {
        return read_within(io::stdin().lock(), 0, LARGEST_FILE);
    }
    let file = fs::File::open(path)?;
    read_within(&file, file.metadata()?.len(), LARGEST_FILE)
}

fn read_within(source: impl Read, known_size: u64, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let fits = known_size <= limit && source.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit;
    ensure!(fits, "it is larger than the limit of {} MiB; split it", limit >> 20);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_read_up_to_the_size_limit_and_no_further() {
        assert_eq!(read_within(&b"1234"[..], 0, 4).unwrap(), b"1234");
        assert!(read_within(io::repeat(b' '), 0, 4).is_err());
    }
}
