#![no_std]
#![no_main]

use longhaul_engine::simulated::Truck;
use longhaul_engine::{Addressing, Engine};

#[embassy_executor::main]
async fn main(_spawner: embassy_executor::Spawner) -> ! {
    let truck = Truck::new(52_520_000, 13_405_000);
    longhaul_qemu::run(&mut Engine::new(&truck, Addressing::Standard, &truck)).await
}
