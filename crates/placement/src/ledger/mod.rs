//! What is left on each host, as a row of numbers.
//!
//! Free volumes are columns too. Each distinct claim gets a column that counts the volumes that would satisfy
//! it, and a claim draws on the column of every claim that it outranks. That is exact for volumes of one host.
//!
//! A site that counts some machine differently gets a column of its own for that resource, which is plentiful on the hosts
//! of all other sites. So one row holds for every host.
//!
//! A storage class that tells its room has a column of bytes. Hosts that share storage each show all of it.

mod label_index;
mod segments;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use label_index::LabelIndex;
use segments::Segments;

use crate::{
    ClassRoom, Disk, FreeVolume, Host, HostId, Input, Objection, Priority, Reservation, Resources, Selector, Shape,
    SiteId, VolumeRequest,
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
    Storage { site: &'a SiteId, class: &'a str },
}

#[derive(Clone)]
pub(crate) struct Ledger<'a> {
    /// Sorted by id.
    pub hosts: Vec<&'a Host>,
    pub columns: Vec<Column<'a>>,
    /// Below zero where more is promised than the host has.
    free: Vec<i64>,
    /// By column, for storage that several hosts share.
    shared: Arc<BTreeMap<usize, Segments<'a>>>,
}

impl<'a> Ledger<'a> {
    /// What is free once every reservation is met.
    pub(crate) fn new(input: &'a Input, hosts: impl IntoIterator<Item = &'a Host>) -> Self {
        let mut hosts: Vec<_> = hosts.into_iter().collect();
        hosts.sort_by_key(|host| &host.id);
        let columns = if input.hosts.is_some() { columns(input) } else { Vec::new() };
        let mut index = LabelIndex::default();
        let is_asked_for = |room: &&ClassRoom| {
            columns
                .iter()
                .any(|column| matches!(column, Column::Volumes { request, .. } if request.class == room.class))
        };
        let classes = input.class_rooms.iter().filter(is_asked_for);
        let classes: Vec<_> = classes.map(|room| Segments::new(room, &hosts, &mut index)).collect();
        let rows = hosts.iter().enumerate().flat_map(|host| columns.iter().map(move |column| (host, column)));
        let free = rows.map(|(host, column)| supply(column, host, &classes)).collect();
        let with_column = |class: Segments<'a>| {
            let own = Column::Storage { site: &class.room.site, class: &class.room.class };
            Some((columns.binary_search(&own).ok()?, class))
        };
        let shared = Arc::new(classes.into_iter().filter(Segments::are_shared).filter_map(with_column).collect());
        let mut ledger = Self { hosts, columns, free, shared };
        ledger.count_volumes(&input.free_volumes, &mut index);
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

    /// What a machine of this priority could have, once the Pods that it outranks are gone.
    fn free_for(&self, host: usize, priority: Priority) -> impl Iterator<Item = i64> {
        let node = self.hosts[host];
        let preempts = node.preemptible(priority).next().is_some();
        let amounts = self.free[host * self.columns.len()..].iter().zip(&self.columns);
        amounts.map(move |(free, column)| match column {
            Column::Resource(name) | Column::SiteResource { name, .. } if preempts => {
                (free + node.used.get(name) - node.held_against(priority, name)).max(0)
            }
            _ => (*free).max(0),
        })
    }

    /// How many machines that each draw `row` fit on the host.
    pub(crate) fn space(&self, host: usize, row: &[i64], priority: Priority) -> u32 {
        let amounts = self.free_for(host, priority).zip(row);
        let by_column = amounts.filter(|(_, needed)| **needed > 0).map(|(free, needed)| free / needed);
        by_column.fold(u16::MAX.into(), i64::min) as u32
    }

    /// Whether a machine that draws `row` takes storage that several hosts share.
    pub(crate) fn draws_on_shared_storage(&self, row: &[i64]) -> bool {
        self.shared.keys().any(|&column| row[column] > 0)
    }

    /// How many such machines that storage allows in all, given how many each of some hosts could take by itself.
    pub(crate) fn within_shared_storage(&self, rooms: &[(usize, u32)], row: &[i64]) -> u32 {
        let of_class = |(&column, class): (&usize, &Segments)| {
            let mut by_segment: BTreeMap<usize, i64> = BTreeMap::new();
            for &(host, room) in rooms {
                *by_segment.entry(*class.sharing_with(host).first().unwrap_or(&host)).or_default() += i64::from(room);
            }
            let held = |host: usize| self.free[host * self.columns.len() + column].max(0) / row[column];
            by_segment.into_iter().map(|(host, room)| room.min(held(host))).sum::<i64>()
        };
        let drawn_on = self.shared.iter().filter(|(column, _)| row[**column] > 0);
        drawn_on.map(of_class).fold(u32::MAX.into(), i64::min) as u32
    }

    /// Whether that storage has what one more machine on `host` would take.
    pub(crate) fn has_shared_storage_for(&self, host: usize, row: &[i64]) -> bool {
        self.within_shared_storage(&[(host, 1)], row) > 0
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
        for (&column, class) in self.shared.iter().filter(|(column, _)| row[**column] != 0) {
            for other in class.sharing_with(host).iter().filter(|other| **other != host) {
                let free = &mut self.free[other * row.len() + column];
                *free = free.saturating_sub(row[column]);
            }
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
            Column::Storage { site, class } => {
                let claims = needs_on(Some(site))?.1.iter().filter_map(|disk| disk.unbound.as_ref());
                Some(
                    claims
                        .filter(|claim| claim.class == *class)
                        .fold(0, |sum: i64, claim| sum.saturating_add(claim.size)),
                )
            }
        };
        self.columns.iter().map(|column| draw(column).unwrap_or(0)).collect()
    }

    /// What `host` lacks for one machine.
    pub(crate) fn shortages(&self, host: usize, row: &[i64], priority: Priority) -> Vec<Objection> {
        let has_own_column =
            |name: &str| self.columns.contains(&Column::SiteResource { site: &self.hosts[host].id.site, name });
        let amounts = self.columns.iter().zip(row).zip(self.free_for(host, priority));
        let mut shortages: Vec<_> = amounts
            .filter(|((_, needed), free)| *needed > free)
            .filter_map(|((column, &needed), free)| match column {
                Column::Resource(name) if has_own_column(name) => None,
                Column::Resource(name) | Column::SiteResource { name, .. } => {
                    Some(Objection::Short { resource: (*name).into(), needed, free })
                }
                Column::Volumes { request, .. } => Some(Objection::NoFreeVolume { class: request.class.clone() }),
                Column::Storage { class, .. } => Some(Objection::NoStorage { class: (*class).into(), needed, free }),
            })
            .collect();
        // A class that has too little left has no volume that large either, and the bytes say more.
        let is_full = |class: &String| {
            shortages.iter().any(|other| matches!(other, Objection::NoStorage { class: full, .. } if full == class))
        };
        let is_implied = |one: &&Objection| matches!(one, Objection::NoFreeVolume { class } if is_full(class));
        shortages = shortages.iter().filter(|one| !is_implied(one)).cloned().collect();
        shortages.dedup();
        shortages
    }

    fn count_volumes(&mut self, volumes: &[FreeVolume], by_label: &mut LabelIndex<'a>) {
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
            for (disk, request) in own.disks.iter().filter_map(|disk| Some((disk, disk.unbound.as_ref()?))) {
                let is_its =
                    |room: &&ClassRoom| room.class == request.class && site.is_none_or(|site| *site == room.site);
                let rooms: Vec<_> = input.class_rooms.iter().filter(is_its).collect();
                if !disk.reach.is_anywhere() || !rooms.is_empty() {
                    columns.insert(Column::Volumes { site, request, provisioned_on: &disk.reach });
                }
                // A claim that finds a free volume takes no bytes, and those are bound first.
                let has_free_volumes = |room: &ClassRoom| {
                    input.free_volumes.iter().any(|volume| volume.site == room.site && volume.offer.covers(request))
                };
                let counted = rooms.into_iter().filter(|room| !has_free_volumes(room));
                columns.extend(counted.map(|room| Column::Storage { site: &room.site, class: &room.class }));
            }
        }
    }
    columns.into_iter().collect()
}

/// What a host has of a column, before free volumes and reservations are counted.
fn supply(column: &Column, (at, host): (usize, &&Host), classes: &[Segments]) -> i64 {
    let unused = |name: &str| host.allocatable.get(name).saturating_sub(host.used.get(name));
    let class_here =
        |name: &str| classes.iter().find(|class| class.room.class == name && class.room.site == host.id.site);
    match column {
        Column::Resource(name) => unused(name),
        Column::SiteResource { site, name } if **site == host.id.site => unused(name),
        Column::Storage { site, class } if **site == host.id.site => {
            class_here(class).and_then(|class| class.of(at)).map_or(0, |segment| segment.free)
        }
        Column::SiteResource { .. } | Column::Storage { .. } => PLENTY_OF_BYTES,
        Column::Volumes { site, .. } if site.is_some_and(|site| *site != host.id.site) => PLENTY,
        Column::Volumes { provisioned_on, request, .. } => {
            let is_large_enough =
                |class: &Segments| class.of(at).is_some_and(|segment| segment.largest >= request.size);
            if provisioned_on.matches(host) && class_here(&request.class).is_none_or(is_large_enough) {
                PLENTY
            } else {
                0
            }
        }
    }
}
