//! Machines, their disks and clocks, and the network between them. All chance comes from `fastrand`, and all
//! time from tokio's paused clock.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use longhaul_backend::Backend;
use longhaul_core::Timestamp;
use longhaul_log::{Disk, FakeDisk};
use longhaul_ring::{Charter, Host, Lane, Ring, Seat, Settings};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};
use xxhash_rust::xxh3::Xxh3;

/// How long a lost message takes to end its connection.
const SILENCE: Duration = Duration::from_secs(6);

#[derive(Clone)]
pub(crate) struct World {
    state: Arc<Mutex<State>>,
    began: Instant,
    epoch: Timestamp,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) machines: Vec<Machine>,
    /// No message gets from the first machine to the second.
    pub(crate) cuts: BTreeSet<(usize, usize)>,
    /// The chance that a message is lost.
    pub(crate) loss: f64,
    /// The most that a message takes within a datacenter. Between two, it takes ten times that.
    pub(crate) delay_ms: u64,
    /// Bytes of writes that have gone from one datacenter to another.
    pub(crate) far_write_bytes: usize,
    /// How many messages were sent in each second.
    pub(crate) messages: BTreeMap<u64, usize>,
    pub(crate) is_verbose: bool,
    trace: Xxh3,
}

pub(crate) struct Machine {
    pub(crate) settings: Settings,
    pub(crate) disk: FakeDisk,
    /// The most that a job for the disk takes.
    pub(crate) disk_ms: u64,
    pub(crate) skew_micros: i64,
    /// Whether it is gone for good.
    pub(crate) is_retired: bool,
    /// Counts its power cuts. What an earlier life still does reaches nobody.
    life: u64,
    ring: Option<Ring>,
    is_serving: bool,
}

/// A node that serves, for as long as its power lasts.
#[derive(Clone)]
pub(crate) struct Running {
    pub(crate) ring: Ring,
    pub(crate) index: usize,
    pub(crate) seat: Seat,
    life: u64,
}

struct SimulatedHost {
    world: World,
    index: usize,
    life: u64,
    disk: FakeDisk,
}

/// Runs `scenario` in simulated time.
pub(crate) fn simulate<F: Future>(seed: u64, scenario: impl FnOnce(World) -> F) -> F::Output {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(async {
        let world = World::at(Timestamp::from_seconds(1_800_000_000));
        let result = scenario(world.clone()).await;
        world.end().await;
        result
    })
}

impl World {
    pub(crate) fn at(epoch: Timestamp) -> Self {
        Self {
            state: Arc::new(Mutex::new(State { delay_ms: 2, ..State::default() })),
            began: Instant::now(),
            epoch,
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The true time.
    pub(crate) fn now(&self) -> Timestamp {
        self.epoch.plus_micros(self.began.elapsed().as_micros() as i64)
    }

    /// Adds to the trace, by which two runs are compared.
    pub(crate) fn log(&self, event: String) {
        let mut state = self.state();
        (self.now(), &event).hash(&mut state.trace);
        if state.is_verbose {
            println!("{:8.3} {event}", self.began.elapsed().as_secs_f64());
        }
    }

    pub(crate) fn trace(&self) -> u64 {
        self.state().trace.finish()
    }

    /// Starts the founders of a cluster, each with the settings that `adjust` leaves.
    pub(crate) async fn found(&self, datacenters: &[(&str, usize)], adjust: impl Fn(&mut Settings)) {
        let names = datacenters
            .iter()
            .flat_map(|&(dc, count)| (1..=count).map(move |number| (format!("{dc}-{number}"), dc)));
        let founders = Vec::from_iter(names.clone().map(|(name, _)| name));
        for (name, dc) in names {
            let mut settings =
                Settings { founders: founders.clone(), ..Settings::new(Seat::new(&name, dc, &name)) };
            adjust(&mut settings);
            self.power_on(self.add(settings)).await;
        }
    }

    pub(crate) fn add(&self, settings: Settings) -> usize {
        let (disk, machines) = (FakeDisk::default(), &mut self.state().machines);
        machines.push(Machine {
            settings,
            disk,
            disk_ms: 2,
            skew_micros: 0,
            is_retired: false,
            life: 0,
            ring: None,
            is_serving: false,
        });
        machines.len() - 1
    }

    /// Starts a node like the first, which asks all the others to let it in.
    pub(crate) async fn add_joiner(&self, name: &str, dc: &str) -> usize {
        let seeds =
            Vec::from_iter(self.state().machines.iter().map(|machine| machine.settings.seat.address.clone()));
        let like = self.state().machines[0].settings.clone();
        let index =
            self.add(Settings { seat: Seat::new(name, dc, name), founders: Vec::new(), seeds, ..like });
        self.power_on(index).await;
        index
    }

    pub(crate) async fn power_on(&self, index: usize) {
        let (ring, life) = loop {
            let (settings, life, disk) = match &self.state().machines[index] {
                Machine { ring: None, is_retired: false, settings, life, disk, .. } => {
                    (settings.clone(), *life, disk.clone())
                }
                _ => return,
            };
            let host = Arc::new(SimulatedHost { world: self.clone(), index, life, disk: disk.clone() });
            match Ring::open(host, Path::new("/node"), settings) {
                Err(error) if disk.is_without_power() || error.kind() == ErrorKind::StorageFull => {
                    pass(500).await
                }
                ring => break (ring.expect("a node starts, whatever a power cut has left"), life),
            }
        };
        self.state().machines[index].ring = Some(ring.clone());
        ring.start().await;
        let machine = &mut self.state().machines[index];
        machine.is_serving |= machine.life == life;
    }

    /// What was not synced may be torn or lost.
    pub(crate) fn power_off(&self, index: usize) {
        let machine = &mut self.state().machines[index];
        (machine.disk, machine.life, machine.is_serving) =
            (machine.disk.reboot(fastrand::u64(..)), machine.life + 1, false);
        if let Some(ring) = machine.ring.take() {
            tokio::spawn(async move { ring.close().await });
        }
    }

    pub(crate) fn running(&self) -> Vec<Running> {
        let state = self.state();
        let serving = state.machines.iter().enumerate().filter(|(_, machine)| machine.is_serving);
        serving
            .filter_map(|(index, machine)| {
                Some(Running {
                    ring: machine.ring.clone()?,
                    index,
                    seat: machine.settings.seat.clone(),
                    life: machine.life,
                })
            })
            .collect()
    }

    pub(crate) fn members(&self) -> Vec<Running> {
        self.running().into_iter().filter(|node| node.ring.charter().is_ok()).collect()
    }

    pub(crate) fn newest_charter(&self) -> Option<Arc<Charter>> {
        self.running()
            .iter()
            .filter_map(|node| node.ring.charter().ok())
            .max_by_key(|charter| charter.version)
    }

    /// Whether an answer of the node's would have reached its client.
    pub(crate) fn still_runs(&self, node: &Running) -> bool {
        self.state().machines[node.index].life == node.life
    }

    /// Cuts the network between these machines and all others.
    pub(crate) fn isolate(&self, side: &[usize]) {
        let mut state = self.state();
        let others = Vec::from_iter((0..state.machines.len()).filter(|other| !side.contains(other)));
        state
            .cuts
            .extend(side.iter().flat_map(|&inside| {
                others.iter().flat_map(move |&other| [(inside, other), (other, inside)])
            }));
    }

    /// Says whether it came to hold within `seconds`.
    pub(crate) async fn wait_until(&self, seconds: u64, mut holds: impl AsyncFnMut() -> bool) -> bool {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        while !holds().await {
            if Instant::now() >= deadline {
                return false;
            }
            sleep(Duration::from_secs(2)).await;
        }
        true
    }

    pub(crate) async fn end(&self) {
        let rings =
            Vec::from_iter(self.state().machines.iter_mut().filter_map(|machine| machine.ring.take()));
        futures_util::future::join_all(rings.iter().map(Backend::close)).await;
    }

    /// Takes a message from one machine to another, or says why it did not arrive.
    async fn carry(
        &self,
        (from, life): (usize, u64),
        to: usize,
        lane: Lane,
        message: &Bytes,
    ) -> Result<(), String> {
        let (delay_ms, is_sent) = {
            let (now, state) = (self.now(), &mut *self.state());
            let is_far = state.machines[from].settings.seat.dc != state.machines[to].settings.seat.dc;
            state.far_write_bytes += if is_far && lane == Lane::Write { message.len() } else { 0 };
            *state.messages.entry(self.began.elapsed().as_secs()).or_default() += 1;
            (now, from, to, message).hash(&mut state.trace);
            (
                fastrand::u64(..=state.delay_ms * if is_far { 10 } else { 1 }),
                state.machines[from].life == life && fastrand::f64() >= state.loss,
            )
        };
        pass(delay_ms).await;
        if is_sent && !self.state().cuts.contains(&(from, to)) {
            return Ok(());
        }
        sleep(SILENCE).await;
        Err("the link is silent".into())
    }
}

#[async_trait]
impl Host for SimulatedHost {
    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(self.disk.clone())
    }

    fn clocks(&self) -> (Timestamp, i64) {
        let now = self.world.now();
        (now.plus_micros(self.world.state().machines[self.index].skew_micros), now.micros())
    }

    fn run_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        let delay_ms = fastrand::u64(..=self.world.state().machines[self.index].disk_ms);
        tokio::spawn(async move {
            pass(delay_ms).await;
            job();
        });
    }

    async fn call(
        &self,
        address: &str,
        _: Option<&str>,
        lane: Lane,
        message: Bytes,
    ) -> Result<Bytes, String> {
        let (world, from) = (self.world.clone(), (self.index, self.life));
        let to = world
            .state()
            .machines
            .iter()
            .position(|machine| machine.settings.seat.address == address)
            .ok_or("no such host")?;
        // The receiver does its part even if the caller stops waiting.
        let exchange = tokio::spawn(async move {
            world.carry(from, to, lane, &message).await?;
            let (caller, ring, life) = {
                let machines = &world.state().machines;
                (machines[from.0].settings.seat.name.clone(), machines[to].ring.clone(), machines[to].life)
            };
            let answer = match ring {
                Some(ring) => ring.handle(&caller, &message).await,
                None => Err("connection refused".into()),
            };
            world
                .carry((to, life), from.0, Lane::Control, answer.as_ref().unwrap_or(&Bytes::new()))
                .await
                .and(answer)
        });
        exchange.await.expect("no node panics")
    }
}

pub(crate) async fn pass(ms: u64) {
    if ms > 0 {
        sleep(Duration::from_millis(ms)).await;
    }
}
