#![no_std]
#![no_main]

use core::cell::Cell;

use longhaul_thermostat::Thermostat;
use longhaul_thermostat::simulated::Room;

#[embassy_executor::main]
async fn main(_spawner: embassy_executor::Spawner) -> ! {
    let (room, set_point) = (Room::new(1900), Cell::new(2100));
    longhaul_qemu::run(&mut Thermostat::new(&room, &room, &set_point)).await
}
