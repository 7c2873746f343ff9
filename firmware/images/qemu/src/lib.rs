//! Firmware for QEMU's mps2-an386. The first UART leads to a gateway, and the second is a console.
//!
//! The machine has no flash controller, so its external RAM stands in. That outlives a reset, and QEMU
//! keeps it in a file.
//!
//! ```text
//! 0        seed (32) | then each as length (2, LE) and bytes: name, gateway, CA, certificate, key
//! 4 KiB    the queue, 64 KiB
//! ```

#![no_std]

mod board;
mod console;

use longhaul_sensor::{Device, Duration, RamFlash, Schedule, Sensor, WhenFull};

use board::Modem;

/// Quick, so that a test sees many samples.
const SCHEDULE: Schedule<'_> = Schedule::every(Duration::from_millis(50));

pub async fn run(sensor: &mut impl Sensor) -> ! {
    let (factory, queue) = board::start();
    let (_seed, mut fields) = factory
        .split_first_chunk_mut::<32>()
        .map_or_else(|| console::fail(), |(seed, fields)| (seed, &*fields));
    let mut field = || {
        let len = u16::from_le_bytes(*fields.split_off(..2)?.first_chunk()?);
        fields.split_off(..len.into())
    };
    let (Some(Ok(name)), region) = (field().map(str::from_utf8), 0..queue.len() as u32) else {
        console::fail()
    };
    let Ok(mut device) = Device::open(name, RamFlash::new(queue), region, WhenFull::Refuse) else {
        console::fail()
    };
    // A serial line shows no sign of a cut but silence.
    (device.patience, device.observer) = (Duration::from_secs(4), &console::report);

    #[cfg(not(feature = "tls"))]
    let mut link = longhaul_sensor::Plain(Modem);
    #[cfg(feature = "tls")]
    let Some(mut link) = ({
        use rand_chacha::rand_core::{RngCore, SeedableRng};
        // The machine has no source of randomness, so each boot leaves a new seed for the next.
        let mut random = rand_chacha::ChaCha20Rng::from_seed(*_seed);
        random.fill_bytes(_seed);
        let mut credentials = || {
            Some(longhaul_sensor::Credentials {
                gateway: str::from_utf8(field()?).ok()?,
                ca: field()?,
                certificate: field()?,
                key: field()?,
            })
        };
        credentials().and_then(|credentials| longhaul_sensor::Tls::new(Modem, random, credentials).ok())
    }) else {
        console::fail()
    };
    device.run(sensor, SCHEDULE, &mut link).await
}
