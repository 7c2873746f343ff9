//! One seed's run: a cluster under clients, faults and an operator, then healing, and then the last checks.

use futures_util::FutureExt;
use longhaul_backend::Backend;
use longhaul_core::{Consistency, MICROS_PER_SECOND};
use longhaul_ring::{HintLimits, Limits};
use tokio::task::JoinSet;

use crate::clients::{Clients, DEVICES, device};
use crate::history::SKEW_MICROS;
use crate::operator::{Operator, describe, is_settled};
use crate::world::{World, pass, simulate};
use crate::{edge, faults, replicas};

const CHAOS_SECONDS: i64 = 45;
/// This many in one second would be some loop that does not rest.
const STORM_MESSAGES: usize = 10_000;
const HEALING_SECONDS: u64 = 600;
/// So small that stores flush, roll and merge all the time.
const TINY: Limits =
    Limits { memtable_bytes: 24 << 10, cache_bytes: 64 << 20, chunk_bytes: 4 << 10, log_segment_bytes: 2000 };

/// What a run did, to show that it did something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) trace: u64,
    pub(crate) acknowledged: u64,
    pub(crate) charters: u64,
    pub(crate) recoveries: u64,
}

pub(crate) fn run(seed: u64, is_verbose: bool) -> Result<Tally, String> {
    simulate(seed, async |world| {
        world.state().is_verbose = is_verbose;
        let clients = chaos(&world).await?;
        heal(&world).await?;
        // Replicas may still differ in cells that are about to lapse.
        pass(2 * SKEW_MICROS as u64 / 1000 + 1).await;
        for node in world.members() {
            let mut answers = vec![clients.read_latest(&node, Consistency::One, true).await?];
            for number in (0..DEVICES).filter(|number| node.index == 0 || number % 3 == node.index % 3) {
                answers.push(clients.read_range(&node, Consistency::One, &device(number), true).await?);
            }
            if answers.contains(&false) {
                return Err(format!(
                    "{} does not serve after healing: {}",
                    node.seat.name,
                    describe(&world).await
                ));
            }
        }
        if let Some((second, count)) =
            world.state().messages.iter().find(|(_, count)| **count > STORM_MESSAGES)
        {
            return Err(format!("a storm of {count} messages in second {second}"));
        }
        let acknowledged = clients.history().calls.iter().filter(|call| call.acked.is_some()).count() as u64;
        let version = world.newest_charter().ok_or("no member is left")?.version;
        Ok(Tally {
            trace: world.trace(),
            acknowledged,
            charters: version.index,
            recoveries: version.epoch.number.into(),
        })
    })
}

/// Returns when all that it began has ended, and every fault is mended.
async fn chaos(world: &World) -> Result<Clients, String> {
    let datacenters = fastrand::choice([
        &[("eu", 3)][..],
        &[("eu", 4)],
        &[("eu", 5)],
        &[("eu", 3), ("us", 3)],
        &[("eu", 4), ("us", 3)],
    ])
    .expect("a shape");
    let max_age = std::time::Duration::from_secs(if fastrand::bool() { 5 } else { 3600 });
    let hints = HintLimits { are_on: fastrand::bool(), max_age, ..HintLimits::default() };
    world
        .found(datacenters, |settings| {
            (settings.ranges, settings.store, settings.hints) = (16, TINY, hints);
            (settings.seat.rack, settings.repair_interval) =
                (format!("r{}", fastrand::u8(..3)), std::time::Duration::from_secs(15));
        })
        .await;
    world.state().machines.iter_mut().for_each(|machine| machine.skew_micros = faults::small_skew().abs());
    // Only a second datacenter lets a whole one be lost, so those runs have losses more often.
    let has_losses = fastrand::usize(..3) < datacenters.len();
    let may_add_datacenter = !has_losses && fastrand::u8(..3) == 0;
    let clients = Clients::new(world, datacenters.len() == 1 && !may_add_datacenter);
    world.log(format!("{datacenters:?}, {hints:?}, with losses: {has_losses}"));

    let (calm, mut tasks) = (world.now().plus_micros(CHAOS_SECONDS * MICROS_PER_SECOND), JoinSet::new());
    let gateway = edge::run(clients.clone(), calm);
    tasks.spawn(async {
        tokio::time::timeout(std::time::Duration::from_secs(900), gateway)
            .await
            .map_err(|_| "the gateway never drains".to_owned())
    });
    let operator = Operator { clients: clients.clone(), has_losses, may_add_datacenter }.run(calm);
    let fault_odds = fastrand::choice([12, 25, 60]).expect("odds");
    let load = async {
        while world.now() < calm {
            tasks.spawn(clients.clone().act());
            if fastrand::u8(..fault_odds) == 0 {
                tasks.spawn(faults::strike(world.clone()).map(Ok));
            }
            pass(fastrand::u64(..400)).await;
        }
    };
    tokio::join!(biased; operator, load).0?;
    tasks.join_all().await.into_iter().collect::<Result<(), _>>().map(|()| clients)
}

/// No operator helps here.
async fn heal(world: &World) -> Result<(), String> {
    let is_at_rest = async || {
        let (Some(charter), members) = (world.newest_charter(), world.members()) else { return false };
        let all_know = members.len() == charter.members.len()
            && members.iter().all(|node| node.ring.charter().is_ok_and(|own| own.version == charter.version));
        all_know
            && is_settled(&charter)
            && members[0]
                .ring
                .status()
                .await
                .iter()
                .all(|node| node.up && node.ring.as_ref().is_some_and(|ring| ring.hints == Some(0)))
    };
    if world
        .wait_until(HEALING_SECONDS, async || is_at_rest().await && replicas::difference(world).is_none())
        .await
    {
        return Ok(());
    }
    Err(format!("the cluster does not converge: {:?}{}", replicas::difference(world), describe(world).await))
}
