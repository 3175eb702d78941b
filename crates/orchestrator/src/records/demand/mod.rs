//! Records each Fleet's demand, in one DemandRecord for each hour that had any.
//!
//! The records have no cache, so that a missing CRD or right stops nothing else.

mod hours;
mod matches;
mod retention;

use std::{convert::Infallible, mem, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use regatta_api::{
    DemandRecord, Fleet,
    demand::{Matches, SLOT_SECONDS},
};
use regatta_determinism::HashMap;
use regatta_runtime::{Cache, Client, Error, IgnoreNotFound, Key, Manager, Scope, Shutdown};
use tokio::time::{sleep, timeout};
use tracing::warn;

use self::{
    hours::{Hours, Sample},
    matches::MatchTimer,
};
use crate::{Caches, Settings, autoscaler::goal::Unit, meter::Meter, ownership::fleet_of};

const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// The next leader waits meanwhile.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);
const PARALLEL_WRITES: usize = 8;

pub(crate) fn install(manager: &mut Manager, caches: &Caches, meter: Meter, settings: &Settings) {
    let matches = Arc::<Mutex<HashMap<Key, Matches>>>::default();
    let (counted, leadership, mut timer) = (matches.clone(), manager.leadership(), MatchTimer::default());
    caches.servers.observe(move |change| {
        // A standby times matches too, since it may lead when they end.
        if let Some(more) = timer.observe(change, regatta_determinism::now()).filter(|_| leadership.is_leader())
            && let Some(fleet) = change.after().or(change.before()).and_then(|server| fleet_of(server))
        {
            *counted.lock().entry(fleet).or_default() += more;
        }
    });
    let sampler = Sampler { fleets: caches.fleets.clone(), meter, matches };
    let (client, interval) = (manager.client("demand-recorder"), settings.demand_write_interval);
    manager.add_leader_task("recording demand", |shutdown| async move {
        let hours = Mutex::new(Hours::starting_with(&sampler.take(), regatta_determinism::now()));
        Recorder { sampler, hours, client }.run(interval, shutdown).await;
        Ok::<_, Infallible>(())
    });
}

struct Sampler {
    fleets: Cache<Fleet>,
    meter: Meter,
    /// Since the last samples, by Fleet.
    matches: Arc<Mutex<HashMap<Key, Matches>>>,
}

impl Sampler {
    fn take(&self) -> Vec<Sample> {
        let mut matches = mem::take(&mut *self.matches.lock());
        let sample = |fleet: Arc<Fleet>| {
            let key = Key::of(&*fleet);
            let (reading, matches) = (self.meter.read(&key, &Unit::Servers), matches.remove(&key).unwrap_or_default());
            Sample { fleet, asked: reading.asked, load_seconds: reading.load_seconds, matches }
        };
        // A new record would only hold up such a Fleet's deletion.
        self.fleets.list().into_iter().filter(|fleet| fleet.metadata.deletion_timestamp.is_none()).map(sample).collect()
    }
}

struct Recorder {
    sampler: Sampler,
    hours: Mutex<Hours>,
    client: Client,
}

impl Recorder {
    /// Samples are taken on time however long a write takes.
    async fn run(&self, interval: Duration, shutdown: Shutdown) {
        let mut writes = Failures::new("cannot record demand");
        tokio::select! {
            biased;
            () = self.keep_sampling() => {}
            () = self.keep_writing(interval, &mut writes) => {}
            () = self.keep_pruning() => {}
            () = shutdown.requested() => {}
        }
        match timeout(LAST_WRITE_TIMEOUT, self.write_all()).await {
            Ok(written) => writes.note(written),
            Err(_) => warn!("the latest demand was not recorded in time"),
        }
    }

    async fn keep_sampling(&self) {
        let slot = SLOT_SECONDS * 1000;
        loop {
            sleep(Duration::from_millis((slot - regatta_determinism::now().as_millisecond().rem_euclid(slot)) as u64))
                .await;
            self.sample();
        }
    }

    async fn keep_writing(&self, interval: Duration, failures: &mut Failures) {
        loop {
            sleep(interval).await;
            failures.note(self.write_all().await);
        }
    }

    async fn keep_pruning(&self) {
        let mut failures = Failures::new("cannot delete old records of demand");
        loop {
            failures.note(self.prune().await);
            sleep(PRUNE_INTERVAL).await;
        }
    }

    fn sample(&self) {
        let samples = self.sampler.take();
        self.hours.lock().add(&samples, regatta_determinism::now());
    }

    /// What fails stays unwritten, and is tried with the next.
    async fn write_all(&self) -> Result<(), Error> {
        self.sample();
        let writes = Vec::from_iter(self.hours.lock().unwritten().into_iter().map(|key| self.write(key)));
        let results: Vec<_> = stream::iter(writes).buffer_unordered(PARALLEL_WRITES).collect().await;
        results.into_iter().collect()
    }

    async fn write(&self, key: Key) -> Result<(), Error> {
        let stored = self.client.get_live::<DemandRecord>(&key).await?;
        let merged = self.hours.lock().merge(&key, stored.as_ref().map(|record| &record.spec));
        let Some(record) = merged else { return Ok(()) };
        match stored {
            Some(stored) => self.client.edit(&stored, |stored| stored.spec = record.spec.clone()).await?,
            None => self.client.create(record.clone()).await?,
        };
        self.hours.lock().note_written(&key, &record.spec);
        Ok(())
    }

    async fn prune(&self) -> Result<(), Error> {
        let now = regatta_determinism::now();
        let mut records =
            self.client.list_live::<DemandRecord>(Scope::all().labels(retention::other_days(now))).await?;
        records.retain(|record| retention::has_expired(record, now));
        let deletes = Vec::from_iter(records.iter().map(|record| self.client.delete(record)));
        let results: Vec<_> = stream::iter(deletes).buffer_unordered(PARALLEL_WRITES).collect().await;
        results.into_iter().try_for_each(|deleted| deleted.ignore_not_found().map(drop))
    }
}

/// Logs only the first of a run of failures.
struct Failures {
    message: &'static str,
    is_failing: bool,
}

impl Failures {
    fn new(message: &'static str) -> Self {
        Self { message, is_failing: false }
    }

    fn note(&mut self, result: Result<(), Error>) {
        if !mem::replace(&mut self.is_failing, result.is_err())
            && let Err(error) = result
        {
            warn!(%error, "{}", self.message);
        }
    }
}
