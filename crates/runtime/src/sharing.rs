//! One cache of a kind for all who may watch it on one server.
//!
//! One member watches with its own credentials, and lends its cache. Each of the others sees that only after the server
//! has accepted the same watch from it, and asks again from time to time. When the lender fails or leaves, another takes
//! over. A member that is refused gets a cache of its own, which holds whatever it may read.

use std::sync::{Arc, Weak};

use berth_model::{Cached, Scope, Store};
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::watch::Sender,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    Server, Tasks,
    cache::{Access, Cache, RECHECK},
    retry::{Backoff, Retries},
    watch::try_watch,
};

/// Told of an object that has changed or, with none, that the access has.
type OnChange<K> = dyn Fn(Option<&K>) + Send + Sync;

/// What the members share. They must all ask for the same scope.
pub struct SharedWatch<K> {
    /// Also marked as changed whenever the access of some member's cache changes.
    lender: Sender<Option<Arc<Cache<K>>>>,
    /// `None` if it is enough that one member hears of each object.
    audience: Option<Mutex<Vec<Weak<OnChange<K>>>>>,
}

impl<K> Default for SharedWatch<K> {
    fn default() -> Self {
        Self { lender: Sender::new(None), audience: None }
    }
}

impl<K> SharedWatch<K> {
    /// By default only the member that watches is told of a changed object.
    pub fn telling_all() -> Self {
        Self { audience: Some(Mutex::default()), ..Self::default() }
    }
}

/// One member's view.
pub struct SharedCache<K>(RwLock<View<K>>);

enum View<K> {
    /// The server has not answered yet, or has failed for this reason.
    Unknown(Option<String>),
    Own(Arc<Cache<K>>),
    Borrowed(Arc<Cache<K>>),
}

impl<K: Cached> SharedCache<K> {
    /// Joins `common`, until `tasks` is dropped.
    pub fn start(
        server: &Server,
        scope: Scope,
        tasks: &Tasks,
        common: &Arc<SharedWatch<K>>,
        on_change: impl Fn(Option<&K>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let shared = Arc::new(Self(RwLock::new(View::Unknown(None))));
        let on_change = Arc::new(on_change) as Arc<OnChange<K>>;
        if let Some(audience) = &common.audience {
            let mut audience = audience.lock();
            audience.retain(|member| member.strong_count() > 0);
            audience.push(Arc::downgrade(&on_change));
        }
        let server = server.clone();
        let common = common.clone();
        tasks.spawn(
            Member { server, scope, common, shared: shared.clone(), on_change, own: None, is_allowed: false }.run(),
        );
        shared
    }

    /// Whether it can be relied on.
    pub fn access(&self) -> Access {
        match &*self.0.read() {
            View::Unknown(failure) => failure.clone().map_or(Access::Syncing, Access::Failing),
            View::Own(cache) => cache.access(),
            // What the lender may no longer read says nothing of this member, which is about to take over.
            View::Borrowed(cache) => {
                Some(cache.access()).filter(|access| *access != Access::Withheld).unwrap_or(Access::Syncing)
            }
        }
    }

    /// What it holds now, unless the kind is withheld.
    pub fn store_if_readable(&self) -> Option<Store<K>> {
        match &*self.0.read() {
            View::Unknown(_) => None,
            View::Own(cache) | View::Borrowed(cache) => cache.store_if_readable(),
        }
    }

    /// What it holds now, which is nothing if the kind is withheld.
    pub fn store(&self) -> Store<K> {
        self.store_if_readable().unwrap_or_default()
    }
}

struct Member<K> {
    server: Server,
    scope: Scope,
    common: Arc<SharedWatch<K>>,
    shared: Arc<SharedCache<K>>,
    on_change: Arc<OnChange<K>>,
    /// With the watch that feeds it.
    own: Option<(Arc<Cache<K>>, Tasks)>,
    /// What the server last said.
    is_allowed: bool,
}

impl<K> Member<K> {
    fn lends(&self) -> bool {
        let lender = self.common.lender.borrow();
        lender.as_ref().zip(self.own.as_ref()).is_some_and(|(lent, (own, _))| Arc::ptr_eq(lent, own))
    }
}

impl<K> Drop for Member<K> {
    fn drop(&mut self) {
        if self.lends() {
            self.common.lender.send_replace(None);
        }
    }
}

impl<K: Cached> Member<K> {
    async fn run(mut self) {
        let mut changes = self.common.lender.subscribe();
        let mut ask_at = Instant::now();
        let mut told = Access::Syncing;
        loop {
            changes.mark_unchanged();
            let would_take_over = self.is_allowed && self.sound_lender().is_none();
            if !self.lends() && (would_take_over || ask_at <= Instant::now()) {
                self.is_allowed = {
                    let mut asking = Box::pin(self.ask());
                    loop {
                        tokio::select! {
                            is_allowed = &mut asking => break is_allowed,
                            _ = changes.changed() => self.tell(&mut told),
                        }
                    }
                };
                ask_at = Instant::now() + RECHECK;
            }
            self.choose();
            self.tell(&mut told);
            // A lender's own watch is its proof, which ends when another takes over.
            if self.lends() {
                ask_at = Instant::now();
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(ask_at), if !self.lends() => {}
            }
        }
    }

    fn sound_lender(&self) -> Option<Arc<Cache<K>>> {
        self.common.lender.borrow().clone().filter(|lent| matches!(lent.access(), Access::Syncing | Access::Ready))
    }

    /// Returns once the server has said yes or no.
    async fn ask(&self) -> bool {
        let mut backoff = Backoff::default();
        let mut retries = if self.is_allowed { Retries::FULL } else { Retries::default() };
        loop {
            match try_watch::<K>(&self.server, &self.scope).await {
                Ok(()) => return true,
                Err(error) if error.is_forbidden() || error.is_not_found() => {
                    retries = retries.after_refusal(None);
                    if !retries.are_left() {
                        return false;
                    }
                    sleep(Retries::PAUSE).await;
                }
                Err(error) => {
                    if let View::Unknown(failure @ None) = &mut *self.shared.0.write() {
                        *failure = Some(error.to_string());
                        self.common.lender.send_modify(|_| {});
                    }
                    backoff.wait_after(&error).await;
                }
            }
        }
    }

    /// Starts or ends its own watch, and shows the best cache that it may. It keeps the last while the next fills.
    fn choose(&mut self) {
        let lender = self.sound_lender().filter(|_| self.is_allowed && !self.lends());
        match lender {
            Some(lent) if lent.access() == Access::Ready => {
                (self.own, *self.shared.0.write()) = (None, View::Borrowed(lent));
            }
            None if self.is_allowed && !self.lends() => {
                let cache = self.own.insert(self.watch()).0.clone();
                self.common.lender.send_replace(Some(cache));
            }
            None if self.own.is_none() => {
                (self.own, *self.shared.0.write()) = (Some(self.watch()), View::Unknown(None));
            }
            _ => {}
        }
        if let Some((own, _)) = self.own.as_ref().filter(|(own, _)| own.access() != Access::Syncing) {
            *self.shared.0.write() = View::Own(own.clone());
        }
    }

    fn watch(&self) -> (Arc<Cache<K>>, Tasks) {
        let tasks = Tasks::default();
        let common = Arc::downgrade(&self.common);
        let on_change = self.on_change.clone();
        let cache = Cache::start(&self.server, self.scope.clone(), &tasks, move |old, new| {
            let Some(common) = common.upgrade() else { return };
            match (new.or(old), &common.audience) {
                (None, _) => common.lender.send_modify(|_| {}),
                (object, None) => on_change(object),
                (object, Some(all)) => all.lock().iter().filter_map(Weak::upgrade).for_each(|tell| tell(object)),
            }
        });
        (cache, tasks)
    }

    fn tell(&self, told: &mut Access) {
        let access = self.shared.access();
        if std::mem::replace(told, access.clone()) != access {
            (self.on_change)(None);
        }
    }
}
