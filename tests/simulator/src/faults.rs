//! What goes wrong with machines and links, and is put right again.

use longhaul_core::MICROS_PER_SECOND;
use longhaul_log::Fault;

use crate::history::SKEW_MICROS;
use crate::world::{World, pass};

const YEAR_MICROS: i64 = 365 * 86_400 * MICROS_PER_SECOND;

/// Brings one fault, and mends it after a while. Faults overlap.
pub(crate) async fn strike(world: World) {
    let count = world.state().machines.len();
    let (victim, other, lasts_ms) =
        (fastrand::usize(..count), fastrand::usize(..count), fastrand::u64(200..15_000));
    let dc = world.state().machines[victim].settings.seat.dc.clone();
    let in_its_dc =
        Vec::from_iter((0..count).filter(|&index| world.state().machines[index].settings.seat.dc == dc));
    let kind = fastrand::u8(..12);
    world.log(format!("fault {kind} strikes machine {victim} for {lasts_ms} ms"));
    match kind {
        0..=2 => cut_power(&world, &[victim], lasts_ms).await,
        3 => cut_power(&world, &in_its_dc, lasts_ms / 4).await,
        4..=6 => {
            match kind {
                4 => world.isolate(&[victim]),
                5 => world.isolate(&in_its_dc),
                _ => drop(world.state().cuts.insert((victim, other))),
            }
            pass(lasts_ms).await;
            world.state().cuts.clear();
        }
        7 => {
            world.state().loss = fastrand::f64() * 0.2;
            pass(lasts_ms).await;
            world.state().loss = 0.0;
        }
        8 => {
            world.state().delay_ms = fastrand::u64(5..80);
            pass(lasts_ms).await;
            world.state().delay_ms = 2;
        }
        9 => {
            let disk_ms = fastrand::u64(50..1500);
            in_its_dc.iter().for_each(|&index| {
                world.state().machines[index].disk_ms = if index == victim { disk_ms } else { disk_ms / 8 }
            });
            pass(lasts_ms).await;
            in_its_dc.iter().for_each(|&index| world.state().machines[index].disk_ms = 2);
        }
        10 => {
            let disk = world.state().machines[victim].disk.clone();
            disk.set_capacity(Some(0));
            pass(lasts_ms).await;
            disk.set_capacity(None);
        }
        _ => jump_clock(&world, victim, lasts_ms).await,
    }
}

pub(crate) fn small_skew() -> i64 {
    fastrand::i64(-SKEW_MICROS..=SKEW_MICROS)
}

/// The power goes in the middle of some write or sync.
async fn cut_power(world: &World, victims: &[usize], lasts_ms: u64) {
    let disks = Vec::from_iter(victims.iter().map(|&victim| world.state().machines[victim].disk.clone()));
    disks.iter().for_each(|disk| disk.inject(fastrand::u64(..6), Fault::PowerCut));
    for _ in (0..20).take_while(|_| !disks.iter().any(|disk| disk.is_without_power())) {
        pass(20).await;
    }
    victims.iter().for_each(|&victim| world.power_off(victim));
    pass(lasts_ms).await;
    futures_util::future::join_all(victims.iter().map(|&victim| world.power_on(victim))).await;
}

/// One clock at a time is a year ahead: from a jump, or from a start.
async fn jump_clock(world: &World, victim: usize, lasts_ms: u64) {
    if world.state().machines.iter().any(|machine| machine.skew_micros > SKEW_MICROS) {
        return;
    }
    let restarts = fastrand::bool();
    for (skew_micros, ms) in [(YEAR_MICROS, lasts_ms), (small_skew(), 0)] {
        if restarts || ms == 0 {
            world.power_off(victim);
        }
        world.state().machines[victim].skew_micros = skew_micros;
        world.power_on(victim).await;
        pass(ms).await;
    }
}
