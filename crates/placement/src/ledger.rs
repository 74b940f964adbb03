//! What is left on each host, as a row of numbers.
//!
//! Free volumes are columns too. Each distinct claim gets a column that counts the volumes that would satisfy
//! it, and a claim draws on the column of every claim that it outranks. That is exact for volumes of one host.
//!
//! A site that counts some machine differently gets a column of its own for that resource, which is plentiful on the hosts
//! of all other sites. So one row holds for every host.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    Disk, FreeVolume, Host, HostId, Input, Objection, Reservation, Resources, Selector, Shape, SiteId, VolumeRequest,
};

/// Stands for "as many as needed", while sums over hosts stay far from overflow.
const PLENTY: i64 = 1 << 32;
/// Stands for as many bytes as are needed.
const PLENTY_OF_BYTES: i64 = 1 << 48;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Column<'a> {
    Resource(&'a str),
    SiteResource { site: &'a SiteId, name: &'a str },
    Volumes { site: Option<&'a SiteId>, request: &'a VolumeRequest, provisioned_on: &'a Selector },
}

#[derive(Clone)]
pub(crate) struct Ledger<'a> {
    /// Sorted by id.
    pub hosts: Vec<&'a Host>,
    pub columns: Vec<Column<'a>>,
    /// Below zero where more is promised than the host has.
    free: Vec<i64>,
}

impl<'a> Ledger<'a> {
    /// What is free once every reservation is met.
    pub(crate) fn new(input: &'a Input, hosts: impl IntoIterator<Item = &'a Host>) -> Self {
        let mut hosts: Vec<_> = hosts.into_iter().collect();
        hosts.sort_by_key(|host| &host.id);
        let columns = if input.hosts.is_some() { columns(input) } else { Vec::new() };
        let mut ledger = Self { free: Vec::with_capacity(hosts.len() * columns.len()), hosts, columns };
        for host in &ledger.hosts {
            let unused = |name: &str| host.allocatable.get(name).saturating_sub(host.used.get(name));
            ledger.free.extend(ledger.columns.iter().map(|column| match column {
                Column::Resource(name) => unused(name),
                Column::SiteResource { site, name } if **site == host.id.site => unused(name),
                Column::SiteResource { .. } => PLENTY_OF_BYTES,
                Column::Volumes { site, .. } if site.is_some_and(|site| *site != host.id.site) => PLENTY,
                Column::Volumes { provisioned_on, .. } if provisioned_on.matches(host) => PLENTY,
                Column::Volumes { .. } => 0,
            }));
        }
        ledger.count_volumes(&input.free_volumes);
        for Reservation { host, request, disks, .. } in &input.reservations {
            if let Some(at) = ledger.find(Some(host)) {
                ledger.take(at, &ledger.row_on(&host.site, request, disks));
            }
        }
        ledger
    }

    pub(crate) fn find(&self, id: Option<&HostId>) -> Option<usize> {
        let id = id?;
        self.hosts.binary_search_by(|host| host.id.cmp(id)).ok()
    }

    /// What is free of one resource, if it has a column.
    pub(crate) fn free_of(&self, host: usize, resource: &str) -> Option<i64> {
        let is_it = |column: &Column| matches!(column, Column::Resource(name) | Column::SiteResource { name, .. } if *name == resource);
        self.columns.iter().zip(self.free(host)).filter(|(column, _)| is_it(column)).map(|(_, free)| free).min()
    }

    pub(crate) fn free(&self, host: usize) -> impl Iterator<Item = i64> {
        self.free[host * self.columns.len()..][..self.columns.len()].iter().map(|free| (*free).max(0))
    }

    /// How many machines that each draw `row` fit on the host.
    pub(crate) fn space(&self, host: usize, row: &[i64]) -> u32 {
        let by_column = self.free(host).zip(row).filter(|(_, needed)| **needed > 0).map(|(free, needed)| free / needed);
        by_column.fold(u16::MAX.into(), i64::min) as u32
    }

    /// The host's CPU and memory in all, and zero in the other columns.
    pub(crate) fn scored(&self, host: usize) -> impl Iterator<Item = i64> {
        self.columns.iter().map(move |column| match column {
            Column::Resource(name @ ("cpu" | "memory")) => self.hosts[host].allocatable.get(name),
            _ => 0,
        })
    }

    pub(crate) fn take(&mut self, host: usize, row: &[i64]) {
        for (free, taken) in self.free[host * row.len()..].iter_mut().zip(row) {
            *free = free.saturating_sub(*taken);
        }
    }

    pub(crate) fn give_back(&mut self, host: usize, row: &[i64]) {
        self.take(host, &row.iter().map(|amount| -amount).collect::<Vec<_>>());
    }

    /// What one new machine draws from each column, whichever host it gets.
    pub(crate) fn row(&self, shape: &Shape) -> Vec<i64> {
        self.row_by(|site| site.map_or(Some(shape), |site| shape.on(site)).map(|shape| (&shape.request, &*shape.disks)))
    }

    /// What a machine draws that is known to be on `site`.
    pub(crate) fn row_on(&self, site: &SiteId, request: &Resources, disks: &[Disk]) -> Vec<i64> {
        self.row_by(|asked| asked.is_none_or(|asked| asked == site).then_some((request, disks)))
    }

    fn row_by<'n>(&self, needs_on: impl Fn(Option<&SiteId>) -> Option<(&'n Resources, &'n [Disk])>) -> Vec<i64> {
        let draw = |column: &Column| match column {
            Column::Resource(name) => Some(needs_on(None)?.0.get(name).max(0)),
            Column::SiteResource { site, name } => Some(needs_on(Some(site))?.0.get(name).max(0)),
            Column::Volumes { site, request, provisioned_on } => {
                let draws = |disk: &&Disk| disk.unbound.as_ref().is_some_and(|own| own.covers(request));
                Some(needs_on(*site)?.1.iter().filter(draws).filter(|disk| disk.reach == **provisioned_on).count()
                    as i64)
            }
        };
        self.columns.iter().map(|column| draw(column).unwrap_or(0)).collect()
    }

    /// What `host` lacks for one machine.
    pub(crate) fn shortages(&self, host: usize, row: &[i64]) -> Vec<Objection> {
        let has_own_column =
            |name: &str| self.columns.contains(&Column::SiteResource { site: &self.hosts[host].id.site, name });
        let amounts = self.columns.iter().zip(row).zip(self.free(host));
        let mut shortages: Vec<_> = amounts
            .filter(|((_, needed), free)| *needed > free)
            .filter_map(|((column, &needed), free)| match column {
                Column::Resource(name) if has_own_column(name) => None,
                Column::Resource(name) | Column::SiteResource { name, .. } => {
                    Some(Objection::Short { resource: (*name).into(), needed, free })
                }
                Column::Volumes { request, .. } => Some(Objection::NoFreeVolume { class: request.class.clone() }),
            })
            .collect();
        shortages.dedup();
        shortages
    }

    fn count_volumes(&mut self, volumes: &[FreeVolume]) {
        let mut by_label = LabelIndex::default();
        for volume in volumes {
            let is_served =
                |column: &Column| matches!(column, Column::Volumes { request, .. } if volume.offer.covers(request));
            let served: Vec<_> = (0..self.columns.len()).filter(|&column| is_served(&self.columns[column])).collect();
            if served.is_empty() {
                continue;
            }
            let reached = by_label.matching(&self.hosts, &volume.reach);
            for host in reached.into_iter().filter(|host| self.hosts[*host].id.site == volume.site) {
                served.iter().for_each(|column| self.free[host * self.columns.len() + column] += 1);
            }
        }
    }
}

fn columns(input: &Input) -> Vec<Column<'_>> {
    let mut columns = BTreeSet::new();
    for shape in input.pools.iter().flat_map(|pool| &pool.batches).map(|batch| &batch.shape) {
        columns.extend(shape.request.iter().map(|(name, _)| Column::Resource(name)));
        for (site, own) in shape.each_site().filter(|(site, _)| site.is_none_or(|site| !site.is_unseen)) {
            let larger = own.request.iter().filter(|(name, amount)| *amount > shape.request.get(name));
            columns.extend(larger.filter_map(|(name, _)| Some(Column::SiteResource { site: site?, name })));
            for disk in own.disks.iter().filter(|disk| !disk.reach.is_anywhere()) {
                let column = |request| Column::Volumes { site, request, provisioned_on: &disk.reach };
                columns.extend(disk.unbound.iter().map(column));
            }
        }
    }
    columns.into_iter().collect()
}

/// Spares trying each of thousands of local volumes against each of thousands of hosts.
#[derive(Default)]
struct LabelIndex<'a>(BTreeMap<String, HashMap<&'a str, Vec<usize>>>);

impl<'a> LabelIndex<'a> {
    fn matching(&mut self, hosts: &[&'a Host], selector: &Selector) -> BTreeSet<usize> {
        let mut candidates: BTreeSet<usize> = match selector.anchors() {
            Some(anchors) => anchors.into_iter().flat_map(|(key, value)| self.with_label(hosts, key, value)).collect(),
            None => (0..hosts.len()).collect(),
        };
        candidates.retain(|&host| selector.matches(hosts[host]));
        candidates
    }

    fn with_label(&mut self, hosts: &[&'a Host], key: &str, value: &str) -> Vec<usize> {
        let by_value = self.0.entry(key.into()).or_insert_with(|| {
            let mut by_value: HashMap<_, Vec<_>> = HashMap::new();
            for (index, host) in hosts.iter().enumerate() {
                if let Some(value) = host.labels.get(key) {
                    by_value.entry(value.as_str()).or_default().push(index);
                }
            }
            by_value
        });
        by_value.get(value).cloned().unwrap_or_default()
    }
}
