//! The machine's memory, clock and UARTs (Arm's application note 386, and its CMSDK peripherals).

use core::convert::Infallible;
use core::future::poll_fn;
use core::task::{Poll, Waker};

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;
use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_rt::exception;
use embassy_sync::waitqueue::AtomicWaker;
use embassy_time::Timer;
use embedded_io_async::{ErrorKind, ErrorType, Read, Write};
use longhaul_sensor::Network;

const CYCLES_A_MILLISECOND: u32 = 25_000;
const EXTERNAL_RAM: usize = 0x2100_0000;
const FACTORY_BYTES: usize = 4 << 10;
const QUEUE_BYTES: usize = 64 << 10;
/// It counts by the host's clock, where counting interrupts would lag under load. It wraps after 49 days.
const COUNTER: Register = Register(0x4002_8018);
const PRESCALER: Register = Register(0x4002_801C);
const MODEM: Uart = Uart(0x4000_4000);
pub(crate) const CONSOLE: Uart = Uart(0x4000_5000);

/// There is one task. Each tick and each byte wakes it.
static TASK: AtomicWaker = AtomicWaker::new();

/// Returns the factory's page and the queue's memory.
pub(crate) fn start() -> (&'static mut [u8], &'static mut [u8]) {
    let Some(mut core) = cortex_m::Peripherals::take() else { crate::console::fail() };
    PRESCALER.set(CYCLES_A_MILLISECOND - 1);
    COUNTER.set(0);
    core.SYST.set_clock_source(SystClkSource::Core);
    core.SYST.set_reload(CYCLES_A_MILLISECOND - 1);
    core.SYST.enable_interrupt();
    core.SYST.enable_counter();
    MODEM.enable(Uart::SENDS | Uart::RECEIVES | Uart::INTERRUPTS_ON_RECEIPT);
    CONSOLE.enable(Uart::SENDS);
    // Ends a line that a reset cut short.
    CONSOLE.send(b"\n");
    // SAFETY: no critical section here relies on this interrupt being masked.
    unsafe { NVIC::unmask(ModemReceipt) };
    // SAFETY: the linker puts nothing there, and `take` above lets this run only once.
    unsafe { core::slice::from_raw_parts_mut(EXTERNAL_RAM as *mut u8, FACTORY_BYTES + QUEUE_BYTES) }
        .split_at_mut(FACTORY_BYTES)
}

/// How much of the stack has never been used. It was painted at reset.
pub(crate) fn untouched_stack_bytes() -> usize {
    let bottom = cortex_m_rt::heap_start();
    // SAFETY: RAM goes on from there to the top of the stack, and some word of the stack is in use.
    4 * (0..)
        .take_while(|&word| unsafe { bottom.add(word).read_volatile() } == cortex_m_rt::STACK_PAINT_VALUE)
        .count()
}

#[derive(Clone, Copy)]
struct Register(usize);

impl Register {
    fn get(self) -> u32 {
        // SAFETY: each one in this file is a device's register.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    fn set(self, value: u32) {
        // SAFETY: as above.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Uart(usize);

impl Uart {
    const SENDS: u32 = 1;
    const RECEIVES: u32 = 2;
    const INTERRUPTS_ON_RECEIPT: u32 = 8;
    const BAUD: u32 = 115_200;

    pub(crate) fn send(self, bytes: &[u8]) {
        for &byte in bytes {
            while self.state().get() & Self::SENDS != 0 {}
            self.data().set(byte.into());
        }
    }

    fn receive(self) -> Option<u8> {
        (self.state().get() & Self::RECEIVES != 0).then(|| self.data().get() as u8)
    }

    fn enable(self, features: u32) {
        let (control, divider) = (Register(self.0 + 8), Register(self.0 + 16));
        divider.set(1000 * CYCLES_A_MILLISECOND / Self::BAUD);
        control.set(features);
    }

    fn clear_interrupt(self) {
        Register(self.0 + 12).set(Self::RECEIVES);
    }

    fn data(self) -> Register {
        Register(self.0)
    }

    /// Which of the two one-byte buffers are full.
    fn state(self) -> Register {
        Register(self.0 + 4)
    }
}

/// QEMU keeps a TCP connection behind the UART, and makes a new one whenever the gateway closes it.
pub(crate) struct Modem;

impl Network for Modem {
    type Stream<'a> = Self;

    async fn connect(&mut self) -> Result<Self, ErrorKind> {
        // What is left of the last conversation.
        loop {
            Timer::after_millis(2).await;
            if MODEM.receive().is_none() {
                return Ok(Self);
            }
        }
    }
}

impl ErrorType for Modem {
    type Error = Infallible;
}

impl Read for Modem {
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        let Some(first) = buffer.first_mut() else { return Ok(0) };
        *first = poll_fn(|context| {
            TASK.register(context.waker());
            MODEM.receive().map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        Ok(1)
    }
}

impl Write for Modem {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        MODEM.send(bytes);
        Ok(bytes.len())
    }

    async fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct ModemReceipt;

// SAFETY: the first UART's receive interrupt is number 0 on this machine.
unsafe impl InterruptNumber for ModemReceipt {
    fn number(self) -> u16 {
        0
    }
}

#[exception]
unsafe fn DefaultHandler(_interrupt: i16) {
    MODEM.clear_interrupt();
    TASK.wake();
}

struct Clock;

embassy_time_driver::time_driver_impl!(static DRIVER: Clock = Clock);

impl embassy_time_driver::Driver for Clock {
    fn now(&self) -> u64 {
        COUNTER.get().into()
    }

    fn schedule_wake(&self, _at: u64, waker: &Waker) {
        TASK.register(waker);
    }
}
