//! Other providers' manifests become Berth's. Nothing here does I/O.
//!
//! A conversion takes each field that it knows out of a copy of the document, and reports whatever is left, so that
//! no field is lost without a warning.

mod capk;
mod converted;
mod credentials;
mod disks;
mod document;
mod dump;
mod kubermatic;
mod notes;
mod path;
mod placeholders;
mod write;
mod zone_policy;

use std::collections::BTreeSet;

use anyhow::Result;
use berth_manifest::Schemas;
pub use document::{Document, read};
pub use zone_policy::KEEPS_TO_ONE_ZONE;

use self::notes::{Mistake, Notes};
use crate::converted::Converted;

/// The result of an import.
pub struct Imported {
    /// YAML documents.
    pub manifests: String,
    /// Each dropped field and change of meaning.
    pub warnings: Vec<String>,
}

/// Converts what is CAPK's or Kubermatic's, and passes the rest through.
pub fn convert(documents: &[Document]) -> Result<Imported> {
    let sites = capk::Sites::find(documents);
    let mut from_capk = capk::convert(documents, &sites)?;
    let mut schemas = Schemas::default();
    let stores = credentials::stores(documents.iter().filter(|document| is_converted(document)));
    let has_work = documents.iter().any(is_converted);
    let mut manifests = Vec::new();
    let mut warnings = Vec::new();
    let mut told = BTreeSet::new();
    for (index, document) in documents.iter().enumerate() {
        let mut converted = match from_capk.remove(&index) {
            Some(converted) => converted,
            None if kubermatic::owns(document) => {
                kubermatic::convert(document, documents).map_err(|mistake| document.error(&mistake))?
            }
            None => pass_through(document, &sites, &stores, has_work),
        };
        if is_converted(document) {
            check_admission(&mut converted, &mut schemas).map_err(|mistake| document.error(&mistake))?;
        }
        manifests.extend(converted.objects.iter().map(write::document));
        let notes = converted.notes.into_sorted().filter(|note| !note.is_general || told.insert(note.message.clone()));
        warnings.extend(notes.map(|note| document.describe(note.line, &note.field, &note.message)));
    }
    if manifests.is_empty() && warnings.is_empty() {
        warnings.push("the input has no documents".into());
    }
    Ok(Imported { manifests: manifests.join("---\n"), warnings })
}

fn is_converted(document: &Document) -> bool {
    capk::owns(document) || kubermatic::owns(document)
}

fn pass_through(document: &Document, sites: &capk::Sites, stores: &BTreeSet<&str>, has_work: bool) -> Converted {
    let mut object = document.body.clone();
    let mut notes = Notes::default();
    if credentials::is_withheld(document, stores) {
        notes.warn(0, "", "left out, since it holds credentials; create it in the Cluster's namespace if it is needed");
        return Converted { notes, ..Converted::default() };
    }
    if has_work && document.kind() == "Secret" && credentials::has_data(&object) {
        notes.warn(0, "", "passes through with its data; guard the output as you do the input");
    }
    if document.group() == kubermatic::GROUP {
        notes.warn(0, "", "is not converted, since its cloudProvider is not kubevirt");
        dump::clean(&mut object, &mut notes);
        credentials::remove_by_name(&mut object, &mut notes);
    }
    capk::update_bystander(document, &mut object, sites, &mut notes);
    Converted { objects: vec![object], notes, is_patched: false }
}

/// A refusal is certain only for an object that nothing will change before it is applied.
fn check_admission(converted: &mut Converted, schemas: &mut Schemas) -> Result<(), Mistake> {
    for object in &converted.objects {
        let kind = object.text_at("kind").unwrap_or_default();
        let Err(problem) = schemas.check(kind, "v1alpha1", &mut object.clone()) else { continue };
        let message = format!("as a {kind} it would be refused: {problem}");
        let has_variables = object.at("spec").is_some_and(|spec| spec.mentions("${"));
        if !has_variables && !converted.is_patched {
            return Err(Mistake::new(problem.line, "", message));
        }
        if !message.contains("clusterctl generate") {
            converted.notes.warn(problem.line, "", message);
        }
    }
    Ok(())
}
