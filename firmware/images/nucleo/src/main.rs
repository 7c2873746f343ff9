//! The thermostat on a NUCLEO-F429ZI. It builds, and **has not run on hardware**.
//!
//! An SHT4x is on I2C1 (SCL on PB8, SDA on PB9), and the green LED on PB0 stands for the relay. The red one
//! is lit while the gateway is out of reach. `docs/firmware.md` lists the variables that the build needs.

#![no_std]
#![no_main]

use core::cell::{Cell, RefCell};

use embassy_futures::select::select;
use embassy_net::dns::DnsQueryType;
use embassy_net::tcp::TcpSocket;
use embassy_net::{Stack, StackResources};
use embassy_stm32::eth::{self, Ethernet, PacketQueue};
use embassy_stm32::flash::Flash;
use embassy_stm32::gpio::{Level, Output, Speed};
use embassy_stm32::i2c::{self, I2c};
use embassy_stm32::peripherals::{DMA1_CH0, DMA1_CH6, I2C1, RNG};
use embassy_stm32::rng::{self, Rng};
use embassy_stm32::time::Hertz;
use embassy_stm32::{bind_interrupts, dma, rcc};
use embedded_io_async::ErrorKind;
use longhaul_sensor::{Credentials, Device, Duration, Event, Network, Schedule, Tls, WhenFull};
use longhaul_thermostat::Thermostat;

const NAME: &str = env!("LONGHAUL_DEVICE");
const HOST: &str = env!("LONGHAUL_HOST");
const PORT: u16 = 8883;
const CREDENTIALS: Credentials<'_> = Credentials {
    ca: include_bytes!(concat!(env!("LONGHAUL_CREDENTIALS"), "/gateway-ca.der")),
    gateway: env!("LONGHAUL_GATEWAY"),
    certificate: include_bytes!(concat!(env!("LONGHAUL_CREDENTIALS"), "/device.der")),
    key: include_bytes!(concat!(env!("LONGHAUL_CREDENTIALS"), "/device.key.der")),
};
/// Seven sectors of the second bank, so that the program runs on from the first while they are written.
const QUEUE_BYTES: u32 = 7 * (128 << 10);
/// A tenth of a degree, and one percent of humidity.
const SCHEDULE: Schedule<'_> =
    Schedule::every(Duration::from_secs(10)).deadband(&[10, 10], Duration::from_secs(600));

bind_interrupts!(struct Interrupts {
    ETH => eth::InterruptHandler;
    HASH_RNG => rng::InterruptHandler<RNG>;
    I2C1_EV => i2c::EventInterruptHandler<I2C1>;
    I2C1_ER => i2c::ErrorInterruptHandler<I2C1>;
    DMA1_STREAM0 => dma::InterruptHandler<DMA1_CH0>;
    DMA1_STREAM6 => dma::InterruptHandler<DMA1_CH6>;
});

#[embassy_executor::main]
async fn main(_spawner: embassy_executor::Spawner) -> ! {
    let p = embassy_stm32::init(clocks());
    let (mut random, mut seed) = (Rng::new(p.RNG, Interrupts), [0; 8]);
    random.fill_bytes(&mut seed);

    // A locally administered address, from the chip's own id.
    let mut mac = [2, 0, 0, 0, 0, 0];
    embassy_stm32::uid::uid().iter().enumerate().for_each(|(index, byte)| mac[1 + index % 5] ^= byte);
    let (mut packets, mut sockets) = (PacketQueue::<4, 4>::new(), StackResources::<3>::new());
    let ethernet = Ethernet::new(
        &mut packets,
        p.ETH,
        Interrupts,
        p.PA1,
        p.PA7,
        p.PC4,
        p.PC5,
        p.PG13,
        p.PB13,
        p.PG11,
        mac,
        p.ETH_SMA,
        p.PA2,
        p.PC1,
    );
    let dhcp = embassy_net::Config::dhcpv4(Default::default());
    let (stack, mut network) = embassy_net::new(ethernet, dhcp, &mut sockets, u64::from_le_bytes(seed));
    let mut link =
        Tls::new(Tcp { stack, received: [0; _], sent: [0; _] }, random, CREDENTIALS).expect("a P-256 key");

    let i2c = I2c::new(p.I2C1, p.PB8, p.PB9, p.DMA1_CH6, p.DMA1_CH0, Interrupts, i2c::Config::default());
    let set_point = Cell::new(2100);
    let mut thermostat = Thermostat::new(i2c, Output::new(p.PB0, Level::Low, Speed::Low), &set_point);

    let red = RefCell::new(Output::new(p.PB14, Level::High, Speed::Low));
    let show = |event: Event<'_>| match event {
        Event::Connected => red.borrow_mut().set_low(),
        Event::Disconnected(_) => red.borrow_mut().set_high(),
        _ => {}
    };
    let flash = Flash::new_blocking(p.FLASH).into_blocking_regions().bank2_region3;
    let mut device = Device::open(NAME, flash, 0..QUEUE_BYTES, WhenFull::DropOldest).expect("a queue");
    device.observer = &show;
    select(network.run(), device.run(&mut thermostat, SCHEDULE, &mut link)).await;
    unreachable!("both run for ever")
}

struct Tcp<'a> {
    stack: Stack<'a>,
    received: [u8; 2048],
    sent: [u8; 2048],
}

impl Network for Tcp<'_> {
    type Stream<'a>
        = TcpSocket<'a>
    where
        Self: 'a;

    async fn connect(&mut self) -> Result<TcpSocket<'_>, ErrorKind> {
        self.stack.wait_config_up().await;
        let found = self.stack.dns_query(HOST, DnsQueryType::A).await.ok();
        let address = found.and_then(|found| found.first().copied()).ok_or(ErrorKind::NotFound)?;
        let mut socket = TcpSocket::new(self.stack, &mut self.received, &mut self.sent);
        socket.connect((address, PORT)).await.map_err(|_| ErrorKind::ConnectionRefused)?;
        Ok(socket)
    }
}

/// 168 MHz for the core and 48 MHz for the random numbers, from the debugger's 8 MHz.
fn clocks() -> embassy_stm32::Config {
    let mut config = embassy_stm32::Config::default();
    config.rcc.hse = Some(rcc::Hse { freq: Hertz(8_000_000), mode: rcc::HseMode::Bypass });
    config.rcc.pll_src = rcc::PllSource::HSE;
    config.rcc.pll = Some(rcc::Pll {
        prediv: rcc::PllPreDiv::DIV4,
        mul: rcc::PllMul::MUL168,
        divp: Some(rcc::PllPDiv::DIV2),
        divq: Some(rcc::PllQDiv::DIV7),
        divr: None,
    });
    (config.rcc.apb1_pre, config.rcc.apb2_pre) = (rcc::APBPrescaler::DIV4, rcc::APBPrescaler::DIV2);
    config.rcc.sys = rcc::Sysclk::PLL1_P;
    config
}

/// The queue outlives a reset, and a reset lets go of the relay.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    cortex_m::peripheral::SCB::sys_reset()
}
