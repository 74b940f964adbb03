//! What are these CAPK or Kubermatic manifests in Berth's terms?

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use berth_import::Document;

use super::Answer;
use crate::{
    input::{Paths, check_spelling, needs_name},
    terminal::{self, Warnings},
};

const EXAMPLES: &str = "\
Other documents pass through. Each dropped field or change of meaning is a warning on stderr, and
leaves the exit status 0. Only manifests are converted: `berth adopt` moves a running CAPK cluster.

Examples:
  berth import -f cluster-template.yaml > berth-template.yaml
  berth import -f class.yaml -f templates/ > berth-class.yaml
  kubectl get machinedeployments.cluster.k8s.io -n kube-system -o yaml | berth import -f -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Options {
    /// Read YAML or JSON from a file, a directory, or - for stdin. Repeatable
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-", value_hint = clap::ValueHint::AnyPath, required = true)]
    files: Vec<PathBuf>,
    /// Read the subdirectories of each directory too
    #[arg(short = 'R', long)]
    recursive: bool,
}

pub(crate) fn run(options: &Options) -> Result<Answer> {
    let mut documents = Vec::new();
    let paths = Paths { given: &options.files, is_recursive: options.recursive };
    paths.for_each_file(&Warnings::default(), |name, bytes| {
        berth_import::read(name, bytes).map(|read| documents.extend(read))
    })?;
    documents.iter().try_for_each(check)?;
    let imported = berth_import::convert(&documents)?;
    imported.warnings.iter().for_each(|warning| terminal::warn(warning));
    terminal::print(&imported.manifests)?;
    Ok(Answer::AllIsWell)
}

/// What passes through must be fit for `berth plan`.
fn check(document: &Document) -> Result<()> {
    check_spelling(document.group(), document.kind())
        .map_err(|fault| anyhow!(document.describe(0, "", &fault.to_string())))?;
    let is_nameless = document.name().is_empty() && needs_name(document.group(), document.kind());
    ensure!(!is_nameless, document.describe(0, "metadata/name", "this field is required; add it"));
    Ok(())
}
