//! One line for each event. It does without `core::fmt`, to leave the flash to the firmware.
//!
//! ```text
//! queued BOOT UPTIME_MS PLACE VALUE PLACE VALUE (and so on).
//! connected|disconnected|untrusted|refused UNTOUCHED_STACK_BYTES.
//! ```

use longhaul_sensor::{Event, LinkError};

use crate::board::{CONSOLE, untouched_stack_bytes};

pub(crate) fn report(event: Event<'_>) {
    CONSOLE.send(match event {
        Event::Queued { .. } => b"queued",
        Event::NotQueued(_) => b"refused",
        Event::NoTime | Event::Delivered(_) => return,
        Event::Connected => b"connected",
        Event::Disconnected(LinkError::Untrusted) => b"untrusted",
        Event::Disconnected(_) => b"disconnected",
    });
    if let Event::Queued { boot, uptime_ms, values } = event {
        let values = values.iter().flat_map(|(place, value)| [place as i64, value]);
        [boot.into(), uptime_ms.cast_signed()].into_iter().chain(values).for_each(number);
    } else {
        number(untouched_stack_bytes() as i64);
    }
    CONSOLE.send(b".\n");
}

pub(crate) fn fail() -> ! {
    CONSOLE.send(b"\nfailed\n");
    loop {
        cortex_m::asm::wfi();
    }
}

fn number(number: i64) {
    fn digits(size: u64) {
        if size >= 10 {
            digits(size / 10);
        }
        CONSOLE.send(&[b'0' + (size % 10) as u8]);
    }
    CONSOLE.send(if number < 0 { b" -" } else { b" " });
    digits(number.unsigned_abs());
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    fail()
}
