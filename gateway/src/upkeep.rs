//! The background chores: following the log into the local state, shelving, checkpoints, and freeing
//! the spool.
//! An idle gateway writes nothing.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::Shared;

const TICK: Duration = Duration::from_millis(500);
/// While the spool is more than half full, space is freed as soon as it can be.
const HURRIED_TICK: Duration = Duration::from_millis(25);
/// Under steady traffic, a crash sends this much again. A lull brings a checkpoint sooner.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(5);
/// After a burst of so many readings, one quiet tick is a lull. A trickle needs a longer one, or each message
/// would cost a checkpoint.
const BURST_READINGS: u64 = 64;
const LULL_TICKS: u32 = 3;
const STATE_SYNC_EVERY: Duration = Duration::from_secs(30);
/// A sync of the local state writes every series that has changed. While readings keep coming and the spool has
/// room, the next one waits so many times as long as it took.
const STATE_REST_FACTOR: u32 = 20;
const LONGEST_STATE_REST: Duration = Duration::from_secs(60);

pub(crate) fn run(gateway: &Shared, stop: &CancellationToken) {
    let Shared { spool, intake, local, .. } = gateway;
    let (mut last_tick, mut last_checkpoint, mut last_state_sync) =
        (Instant::now(), Instant::now(), Instant::now());
    let (mut last_ledger, mut last_roster) = (spool.ledger(), None);
    let (mut quiet_ticks, mut moved_by_checkpoint, mut state_rest) = (0u32, 0, Duration::ZERO);
    let [mut state_trouble, mut spool_trouble, mut room_trouble]: [Trouble; 3] = Default::default();
    loop {
        let health = intake.health();
        let is_hurried =
            spool.bytes() > spool.max_bytes() / 2 || health.is_full || health.disk_error.is_some();
        let pause = async { tokio::time::sleep(if is_hurried { HURRIED_TICK } else { TICK }).await };
        if tokio::runtime::Handle::current().block_on(stop.run_until_cancelled(pause)).is_none() {
            return;
        }
        // It waits for the disk, which status must not do behind the lock.
        let disk_room = spool.disk_room();
        gateway.forecast.lock().observe(spool, disk_room, Instant::now());
        room_trouble.check("make room in the spool", make_room(gateway, (is_hurried, quiet_ticks > 0), stop));
        let (is_trim_due, is_tick) = (spool.is_trim_due(None), is_due(&mut last_tick, TICK));
        if !(is_tick || (is_hurried && is_trim_due && !spool_trouble.0)) {
            continue;
        }
        intake.check_clock();
        let roster = gateway.access.roster();
        if !last_roster.as_ref().is_some_and(|last| roster.is(last)) {
            gateway.broker.review(|key| roster.rights_of(key));
            last_roster = Some(roster);
        }
        spool.prune_waiters();
        intake.wake_stalled();
        let sync_every = match (is_trim_due, is_hurried) {
            (true, true) => Duration::ZERO,
            (true, false) if quiet_ticks > 0 => CHECKPOINT_EVERY,
            (true, false) => CHECKPOINT_EVERY.max(state_rest),
            (false, _) => STATE_SYNC_EVERY.max(state_rest),
        };
        let should_sync = is_due(&mut last_state_sync, sync_every);
        let synced = local.lock().follow(should_sync, || stop.is_cancelled());
        if should_sync {
            state_rest = LONGEST_STATE_REST.min(STATE_REST_FACTOR * last_state_sync.elapsed());
        }
        // If the local state fails, the spool is freed all the same: that may be just what it needs.
        let keep_from = state_trouble.check("update the local state", synced);
        let has_changed = std::mem::replace(&mut last_ledger, spool.ledger()) != last_ledger;
        quiet_ticks = if has_changed { 0 } else { quiet_ticks.saturating_add(1) };
        let moved = last_ledger.accepted + last_ledger.forwarded;
        let is_quiet =
            quiet_ticks >= if moved.abs_diff(moved_by_checkpoint) >= BURST_READINGS { 1 } else { LULL_TICKS };
        if is_trim_due && keep_from.is_none_or(|keep_from| spool.is_trim_due(Some(keep_from))) {
            spool_trouble.check("free the spool", spool.trim(keep_from));
            intake.announce_trim();
        } else if is_quiet || is_due(&mut last_checkpoint, CHECKPOINT_EVERY) {
            spool_trouble.check("write the spool's checkpoint", spool.checkpoint());
            moved_by_checkpoint = moved;
        }
    }
}

/// While there is an uplink, its forwarder shelves, since it knows what is in flight. Sending some twice is
/// still better than giving any up.
fn make_room(
    Shared { spool, intake, uplink, config, .. }: &Shared,
    (is_hurried, is_lull): (bool, bool),
    stop: &CancellationToken,
) -> std::io::Result<()> {
    if is_hurried {
        spool.remove_damaged()?;
    }
    let is_pressed = || config.drops_oldest() && (spool.is_nearly_full() || intake.health().is_full);
    let (start, may_shelve) = (Instant::now(), uplink.state().node.is_none() || is_pressed());
    while may_shelve && spool.is_shelving_due(is_lull) && spool.shelve()? {
        if start.elapsed() >= TICK || stop.is_cancelled() {
            return Ok(());
        }
    }
    // Nothing is given up while shelving or a trim can still make room.
    if is_pressed() && !spool.is_trim_due(None) {
        spool.evict()?;
    }
    Ok(())
}

/// The last chores, once nothing else writes.
pub(crate) fn finish(gateway: &Shared) {
    let keep_from =
        Trouble::default().check("sync the local state", gateway.local.lock().follow(true, || true));
    Trouble::default().check("write the spool's checkpoint", gateway.spool.trim(keep_from));
}

fn is_due(last: &mut Instant, every: Duration) -> bool {
    let is_due = last.elapsed() >= every;
    if is_due {
        *last = Instant::now();
    }
    is_due
}

/// Whether a chore is failing, so that only the first of a run of failures is logged.
#[derive(Default)]
struct Trouble(bool);

impl Trouble {
    fn check<T>(&mut self, chore: &str, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        let was_failing = std::mem::replace(&mut self.0, result.is_err());
        result
            .inspect_err(|error| {
                if !was_failing {
                    tracing::warn!("cannot {chore}: {error}")
                }
            })
            .ok()
    }
}
