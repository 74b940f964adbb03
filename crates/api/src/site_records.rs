//! What Berth remembers of a Cluster's external sites: which cluster each is, and what became of a declaration that it is
//! gone. A Secret can be edited to lead anywhere, and an annotation can be forgotten, so neither is believed by itself.

use std::{collections::BTreeMap, time::Duration};

use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

use crate::{BerthCluster, Finding, Reason, SiteName, VirtualMachineGroup, keys};

/// By site.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteRecords(pub BTreeMap<SiteName, SiteRecord>);

/// One site's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SiteRecord {
    /// The uid of the ServiceAccount `default` in the namespace of its VMs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// It has answered since it was listed as gone.
    #[serde(rename = "lapsed", skip_serializing_if = "std::ops::Not::not")]
    pub has_lapsed: bool,
    /// When Berth last began to let its machines go without their VMs, in Unix seconds. This stays until no such VM is left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub given_up_at: Option<i64>,
}

/// Whether a site can be reached.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Contact {
    /// It has been shown to answer, with this identity if that can be read.
    Answers(Option<String>),
    /// It has not answered, or not as itself, for this long.
    SilentFor(Duration),
    /// It is being connected to, or its watches have yet to notice that it is cut off.
    Unknown,
}

impl SiteRecord {
    /// The record once the site has been looked at. `is_listed` is whether the user lists it as gone.
    pub fn after(&self, is_listed: bool, contact: &Contact) -> Self {
        let (has_answered, found) = match contact {
            Contact::Answers(found) => (true, found.clone()),
            Contact::SilentFor(_) | Contact::Unknown => (false, None),
        };
        Self {
            identity: found.or_else(|| self.identity.clone()),
            has_lapsed: is_listed && (self.has_lapsed || has_answered),
            given_up_at: self.given_up_at,
        }
    }

    /// Whether its machines may go without their VMs. That takes both the user's word and a silence as long as `patience`.
    pub fn is_gone(&self, is_listed: bool, contact: &Contact, patience: Duration) -> bool {
        is_listed && !self.has_lapsed && matches!(contact, Contact::SilentFor(silence) if *silence >= patience)
    }
}

impl SiteRecords {
    /// Berth writes nothing to a BerthCluster that another controller manages, so that one's are on its group.
    pub fn of(berth_cluster: &BerthCluster, group: Option<&VirtualMachineGroup>) -> Result<Self, Finding> {
        match (berth_cluster.manager(), group) {
            (Some(_), Some(group)) if group.annotations().contains_key(keys::SITE_RECORDS) => Self::on(group),
            _ => Self::on(berth_cluster),
        }
    }

    fn on(object: &impl Resource) -> Result<Self, Finding> {
        crate::records::read(object, keys::SITE_RECORDS).map(Option::unwrap_or_default)
    }

    /// An empty one for a site that has none.
    pub fn get(&self, site: &SiteName) -> SiteRecord {
        self.0.get(site).cloned().unwrap_or_default()
    }

    /// Whether the user has listed a site as gone, and it has not answered since.
    pub fn is_declared_gone(&self, berth_cluster: &BerthCluster, site: &SiteName) -> bool {
        berth_cluster.lists_as_gone(site) && !self.get(site).has_lapsed
    }

    /// The sites that Berth has given up, and still looks for so that it can halt their VMs when they return.
    pub fn awaited<'a>(&'a self, berth_cluster: &'a BerthCluster) -> impl Iterator<Item = SiteName> {
        let given_up = self.0.iter().filter(|(_, record)| record.given_up_at.is_some());
        given_up.map(|(site, _)| site.clone()).filter(|site| berth_cluster.lists_as_gone(site))
    }

    /// Whether the cluster that a site's Secret leads to is that site. `found` is its identity, if that can be read.
    pub fn check(&self, berth_cluster: &BerthCluster, site: &SiteName, found: Option<&str>) -> Result<(), Finding> {
        let Some(recorded) = self.0.get(site).and_then(|record| record.identity.as_deref()) else { return Ok(()) };
        let label = berth_cluster.spec.site_label(site);
        match found {
            Some(found) if found == recorded || berth_cluster.lists(keys::ACCEPT_SITES, found) => Ok(()),
            Some(found) => Err(Reason::SiteChanged.because(format!(
                "Secret {label} leads to another cluster than before; correct it or, if that site has been rebuilt and its \
                 old VMs are gone, annotate the BerthCluster with {}={found}",
                keys::ACCEPT_SITES
            ))),
            None => Err(Reason::SiteChanged.because(format!(
                "Secret {label} may lead to another cluster than before, since it does not show the ServiceAccount default \
                 in the namespace of the VMs; correct it, or apply the tenant role there"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_the_one_on_record_or_one_that_the_user_accepts() {
        let site = SiteName::from("dc2".to_owned());
        let mut berth_cluster = BerthCluster::default();
        berth_cluster.annotations_mut().insert(keys::ACCEPT_SITES.into(), "other, rebuilt".into());
        for (recorded, found, is_same) in [
            (None, None, true),
            (None, Some("any"), true),
            (Some("first"), Some("first"), true),
            (Some("first"), Some("rebuilt"), true),
            (Some("first"), Some("stranger"), false),
            (Some("first"), None, false),
        ] {
            let record = SiteRecord { identity: recorded.map(String::from), ..SiteRecord::default() };
            let records = SiteRecords([(site.clone(), record)].into());
            assert_eq!(records.check(&berth_cluster, &site, found).is_ok(), is_same, "{recorded:?} {found:?}");
        }
    }

    #[test]
    fn a_declaration_needs_a_lasting_silence_and_lapses_with_an_answer() {
        // One letter for each look. In: whether the site is listed, and its answer (a), a brief (b) or a lasting (l)
        // silence, or neither. Out: g where it is gone.
        for (listed, contacts, expected) in [
            ("nnyyy", "abbll", "...gg"),
            ("yyyyy", "?lall", ".g..."),
            ("yyyyy", "abl?l", "....."),
            ("yynyy", "allbl", "....g"),
            ("nnnnn", "lllll", "....."),
        ] {
            let mut record = SiteRecord::default();
            let look = |(listed, contact): (char, char)| {
                let contact = match contact {
                    'a' => Contact::Answers(None),
                    'b' => Contact::SilentFor(Duration::from_secs(2)),
                    'l' => Contact::SilentFor(Duration::from_secs(300)),
                    _ => Contact::Unknown,
                };
                record = record.after(listed == 'y', &contact);
                if record.is_gone(listed == 'y', &contact, Duration::from_secs(300)) { 'g' } else { '.' }
            };
            assert_eq!(listed.chars().zip(contacts.chars()).map(look).collect::<String>(), expected, "{contacts}");
        }
    }

    #[test]
    fn the_stored_form_is_frozen() {
        let stored = r#"{"":{"identity":"a"},"dc2/oak":{"identity":"b","lapsed":true,"givenUpAt":7}}"#;
        let records: SiteRecords = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&records).unwrap(), stored);
    }
}
