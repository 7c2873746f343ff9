//! A gateway that takes readings and forwards them, over a link and with a disk that both fail.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use longhaul_backend::{Backend, Error};
use longhaul_codec::Block;
use longhaul_codec::uplink::{Batch, Outcome, Receipt, Verdict};
use longhaul_core::{Consistency, KeyspaceName, Timestamp};
use longhaul_gateway::simulated::Gateway;
use longhaul_log::{FakeDisk, Fault};
use tokio::time::{Instant, timeout};

use crate::clients::{Clients, any_level, keyspace};
use crate::history::Version;
use crate::world::{Running, World, pass};

const TICK: Duration = Duration::from_millis(400);

/// Publishes until `calm`, and returns when the cluster has it all.
pub(crate) async fn run(clients: Clients, calm: Timestamp) {
    let (world, mut disk) = (&clients.world, FakeDisk::default());
    loop {
        let gateway =
            Gateway::open(Arc::new(disk.clone())).expect("a gateway starts, whatever a power cut has left");
        if world.now() < calm {
            disk.inject(fastrand::u64(10..300), Fault::PowerCut);
        }
        while (fastrand::bool() || gateway.shelve().is_ok()) && gateway.trim().is_ok() {
            if world.now() >= calm && gateway.pending() == 0 {
                return;
            }
            if let Some(node) = clients.any_node() {
                converse(&clients, &gateway, &node, calm).await;
            }
            pass(200).await;
            if disk.is_without_power() {
                break;
            }
        }
        world.log("the gateway loses power".into());
        disk = disk.reboot(fastrand::u64(..));
    }
}

/// Ends when the link or the disk fails, and at random.
async fn converse(clients: &Clients, gateway: &Gateway, node: &Running, calm: Timestamp) -> Option<()> {
    let (world, now) = (&clients.world, || Instant::now().into_std());
    let (mut uplink, mut receipts) = (gateway.connect(now()).ok()?, FuturesOrdered::new());
    while fastrand::u8(..25) > 0 && (world.now() < calm || gateway.pending() > 0) {
        if world.now() < calm {
            // The operator may leave too few replicas for these two, and the gateway would then wait for ever.
            let level = Some(any_level())
                .filter(|level| !matches!(level, Consistency::Two | Consistency::Three))
                .unwrap_or_default();
            let ((key, ttl), history) = (clients.any_reading(), &mut *clients.history());
            let (call, value) = (history.begin(level, None, world.now()), history.versions.len() as i64);
            let (stamp, is_acked) = gateway.publish(
                (&KeyspaceName::default(), level, ttl),
                (&key.0, &key.1, key.2),
                value,
                world.now(),
            );
            history.versions.push(Version { key, stamp, ttl, call });
            history.calls[call].acked = Some(is_acked.then(|| world.now())?);
        }
        while let Some(batch) = uplink.poll_batch(now()).ok()? {
            receipts.push_back(tokio::spawn(answer(world.clone(), node.clone(), batch)));
        }
        let tick = Instant::now() + TICK;
        while let Ok(Some(receipt)) = timeout(tick - Instant::now(), receipts.next()).await {
            uplink.handle_receipt(&receipt.expect("no node panics")?, now(), world.now()).ok()?;
        }
        tokio::time::sleep_until(tick).await;
    }
    None
}

/// `None` if the receipt is lost.
async fn answer(world: World, node: Running, batch: Vec<u8>) -> Option<Receipt> {
    let (Batch { id, writes }, mut outcomes) = (Batch::decode(&batch).expect("a batch"), Vec::new());
    pass(fastrand::u64(..100)).await;
    for write in writes {
        let block = Block::decode(write.block).expect("a block");
        let stored = async { node.ring.write(&keyspace(&node)?, write.level, block).await };
        outcomes.push(stored.await.unwrap_or_else(|error: Error| Outcome::refused(Verdict::Retry, error)));
    }
    let stamp = node.ring.next_stamp().ok().filter(|_| world.still_runs(&node) && fastrand::u8(..20) > 0)?;
    Some(Receipt { id, stamp, time: stamp.0, is_degraded: false, outcomes })
}
