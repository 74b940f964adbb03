//! The loops that act on changes of watched objects.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    io::Write,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    mirror::{Keys, Mirror, READER, Reader},
    world::World,
};

const CONCURRENCY: usize = 16;

pub(super) struct Work<'a> {
    pub world: &'a Arc<World>,
    pub tasks: &'a mut JoinSet<Result<()>>,
}

impl Work<'_> {
    /// Calls `act` for each key that the triggers give, one call at a time for a key, and again after a failure.
    pub(super) fn on<F>(&mut self, triggers: &[(&Mirror, Keys)], act: fn(Arc<World>, String) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, mut woken) = mpsc::unbounded_channel();
        triggers.iter().for_each(|(mirror, keys)| mirror.0.lock().subscribers.push((*keys, sender.clone())));
        let world = self.world.clone();
        self.tasks.spawn(async move {
            let mut log = std::fs::File::options()
                .create(true)
                .append(true)
                .open(world.programs.dir.join("logs/simulated.log"))?;
            let mut waiting = VecDeque::<String>::new();
            let mut busy = HashSet::new();
            let mut running = FuturesUnordered::new();
            let mut is_waiting = HashSet::new();
            let mut last_errors = HashMap::new();
            loop {
                while let Some(at) =
                    waiting.iter().position(|key| !busy.contains(key)).filter(|_| running.len() < CONCURRENCY)
                {
                    let key = waiting.remove(at).unwrap_or_default();
                    is_waiting.remove(&key);
                    busy.insert(key.clone());
                    let reader = Reader { queue: sender.clone(), key: key.clone() };
                    let work = READER.scope(reader, act(world.clone(), key.clone()));
                    running.push(async { (key, work.await) });
                }
                tokio::select! {
                    Some(key) = woken.recv() => waiting.extend(is_waiting.insert(key.clone()).then_some(key)),
                    Some((key, result)) = running.next() => {
                        busy.remove(&key);
                        let Err(error) = result.map_err(|error| format!("{error:#}")) else { continue };
                        if last_errors.insert(key.clone(), error.clone()).as_ref() != Some(&error) {
                            writeln!(log, "{key}: {error}")?;
                        }
                        let sender = sender.clone();
                        tokio::spawn(async move {
                            tokio::time::sleep(Duration::from_millis(500)).await;
                            sender.send(key)
                        });
                    }
                }
            }
        });
    }
}
