//! Cortex-M images: built, measured, and run under QEMU against a real gateway and node.

mod emulator;
mod outages;
mod tutorial;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use longhaul::DeviceFiles;
use longhaul_engine::Engine;
use longhaul_engine::simulated::Truck;
use longhaul_sensor::{Metric, Sensor};
use longhaul_tests::{Cluster, Programs};
use longhaul_thermostat::Thermostat;
use longhaul_thermostat::simulated::Room;
use object::{Object, ObjectSection, SectionKind};

use crate::output_of;

const TARGET: &str = "thumbv7em-none-eabihf";

struct Image {
    name: String,
    elf: PathBuf,
    metrics: &'static [Metric<'static>],
    has_tls: bool,
}

pub(crate) fn run(programs: &Programs) -> Result<()> {
    let cluster = Cluster::new(programs);
    let files = DeviceFiles::read(&cluster.path(""))?;
    for (name, bytes) in
        [("gateway-ca.der", &files.ca), ("device.der", &files.certificate), ("device.key.der", &files.key)]
    {
        fs::write(cluster.path(name), bytes)?;
    }
    let mut images = Vec::new();
    for (features, has_tls) in [("", false), ("tls", true)] {
        let built = build("longhaul-qemu", features, &cluster.path(""))?;
        for (kind, metrics) in [
            ("thermostat", Thermostat::<&Room, &Room>::METRICS),
            ("engine", Engine::<&Truck, &Truck>::METRICS),
        ] {
            let name = format!("{kind}-{}", if has_tls { "tls" } else { "plain" });
            let elf = cluster.path(&format!("{name}.elf"));
            fs::copy(built.join(kind), &elf)?;
            images.push(Image { name, elf, metrics, has_tls });
        }
    }
    let (flash, ram) = sizes(&build("longhaul-nucleo", "", &cluster.path(""))?.join("longhaul-nucleo"))?;
    println!("firmware: nucleo: {flash} bytes of flash and {ram} of static RAM; built, and not run");

    let (_node, _gateway) = (cluster.start_node(&[]), cluster.start_gateway(&[]));
    std::thread::scope(|scope| {
        let runs = Vec::from_iter(
            images
                .iter()
                .map(|image| scope.spawn(|| check(&cluster, &files, image).context(image.name.clone()))),
        );
        runs.into_iter()
            .try_for_each(|run| run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    tutorial::run(programs)
}

fn check(cluster: &Cluster, files: &DeviceFiles, image: &Image) -> Result<()> {
    let (most_flash, most_ram) = if image.has_tls { (192 << 10, 64 << 10) } else { (48 << 10, 12 << 10) };
    let ((flash, fixed), outcome) = (sizes(&image.elf)?, outages::run(cluster, files, image)?);
    // The image has all of its budget that is not static as stack.
    let stack = most_ram - fixed - outcome.untouched_stack_bytes;
    println!(
        "firmware: {}: {flash} of {most_flash} bytes of flash, and {} of {most_ram} of RAM ({fixed} static, {stack} stack). \
         {} readings stored once each, {} of them untimed",
        image.name,
        fixed + stack,
        outcome.readings,
        outcome.untimed
    );
    ensure!(flash <= most_flash && outcome.untouched_stack_bytes > 0, "it is over its budget");
    Ok(())
}

/// Lints and builds a package, and returns the directory of its programs.
fn build(package: &str, features: &str, credentials: &Path) -> Result<PathBuf> {
    let dir = crate::target_dir()?.join("firmware");
    for (verb, flags) in [("clippy", &["--", "-D", "warnings"][..]), ("build", &[])] {
        let mut cargo = crate::cargo();
        cargo
            .current_dir(crate::root().join("firmware/images"))
            .env("CARGO_TARGET_DIR", &dir)
            .env("LONGHAUL_CREDENTIALS", credentials);
        cargo.envs([
            ("LONGHAUL_DEVICE", "hall"),
            ("LONGHAUL_HOST", "gateway.example"),
            ("LONGHAUL_GATEWAY", "gateway-1"),
        ]);
        cargo.args([verb, "--quiet", "--release", "--locked", "--package", package, "--features", features]);
        output_of(cargo.args(flags))
            .with_context(|| format!("is the target there? `rustup target add {TARGET}`"))?;
    }
    Ok(dir.join(TARGET).join("release"))
}

/// Flash, and static RAM.
fn sizes(elf: &Path) -> Result<(u64, u64)> {
    let (bytes, mut flash, mut ram) = (fs::read(elf)?, 0, 0);
    for section in object::File::parse(&*bytes)?.sections() {
        let kind = section.kind();
        flash += section.size()
            * u64::from(matches!(kind, SectionKind::Text | SectionKind::ReadOnlyData | SectionKind::Data));
        ram += section.size() * u64::from(matches!(kind, SectionKind::Data | SectionKind::UninitializedData));
    }
    Ok((flash, ram))
}
