//! One image under QEMU, and what it says on its console.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Context, Result, bail};
use longhaul_core::Timestamp;
use longhaul_sensor::Credentials;
use longhaul_tests::{Cluster, PATIENCE, Process};

use super::Image;

const EXTERNAL_RAM_BYTES: usize = 16 << 20;
const UNREAD_LINES: usize = 100_000;

pub(super) struct Emulator {
    _qemu: Process,
    monitor: PathBuf,
    lines: Receiver<(String, Timestamp)>,
    pub(super) samples: Vec<Queued>,
    pub(super) untouched_stack_bytes: u64,
}

pub(super) struct Queued {
    pub(super) boot: u32,
    pub(super) uptime_ms: u64,
    /// Each metric's place, and its value.
    pub(super) values: Vec<[i64; 2]>,
    /// When the console showed it.
    pub(super) seen: Timestamp,
}

impl Emulator {
    pub(super) fn start(
        cluster: &Cluster,
        image: &Image,
        credentials: Credentials<'_>,
        gateway: &str,
    ) -> Result<Self> {
        let path = |kind| cluster.path(&format!("{}.{kind}", image.name));
        let mut memory = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(32));
        let Credentials { ca, gateway: trusted, certificate, key } = credentials;
        for field in [image.name.as_bytes(), trusted.as_bytes(), ca, certificate, key] {
            memory.extend(u16::try_from(field.len())?.to_le_bytes().iter().chain(field));
        }
        memory.resize(EXTERNAL_RAM_BYTES, 0xFF);
        std::fs::write(path("ram"), memory)?;

        let (console, (sender, lines)) = (UnixListener::bind(path("console"))?, sync_channel(UNREAD_LINES));
        std::thread::spawn(move || {
            let lines = console
                .incoming()
                .take(1)
                .flatten()
                .flat_map(|stream| BufReader::new(stream).lines().map_while(Result::ok));
            lines.map(|line| (line, longhaul_daemon::now())).try_for_each(|line| sender.send(line))
        });
        let mut qemu = Command::new("qemu-system-arm");
        qemu.args(["-machine", "mps2-an386,memory-backend=external", "-display", "none", "-nic", "none"])
            .args([
                "-object",
                &format!(
                    "memory-backend-file,id=external,size=16M,share=on,mem-path={}",
                    path("ram").display()
                ),
            ])
            .args(["-serial", &format!("tcp:{gateway},nodelay=on,reconnect=1")])
            .args(["-serial", &format!("unix:{}", path("console").display())])
            .args(["-monitor", &format!("unix:{},server=on,wait=off", path("monitor").display())])
            .arg("-kernel")
            .arg(&image.elf);
        let qemu = Process::spawn(&mut qemu, &path("log")).ready_when(|| path("monitor").exists());
        Ok(Self {
            _qemu: qemu,
            monitor: path("monitor"),
            lines,
            samples: Vec::new(),
            untouched_stack_bytes: u64::MAX,
        })
    }

    /// Resets the chip at whatever instruction it has reached, and waits for the next boot's first sample.
    pub(super) fn reset(&mut self) -> Result<()> {
        let (boot, mut monitor) =
            (self.samples.last().map_or(0, |last| last.boot), UnixStream::connect(&self.monitor)?);
        monitor.write_all(b"system_reset\n")?;
        self.read_until("it boots", |emulator, _| {
            emulator.samples.last().is_some_and(|last| last.boot > boot)
        })
    }

    pub(super) fn wait_for(&mut self, event: &str) -> Result<()> {
        self.read_until(event, |_, word| word == event)
    }

    pub(super) fn take_samples(&mut self, count: usize) -> Result<()> {
        let end = self.samples.len() + count;
        self.read_until("it samples", |emulator, _| emulator.samples.len() >= end)
    }

    /// `holds` is asked after each line, with that line's first word.
    pub(super) fn read_until(
        &mut self,
        what: &str,
        mut holds: impl FnMut(&Self, &str) -> bool,
    ) -> Result<()> {
        let start = std::time::Instant::now();
        loop {
            let (line, seen) = self
                .lines
                .recv_timeout(PATIENCE.saturating_sub(start.elapsed()))
                .ok()
                .filter(|_| start.elapsed() < PATIENCE)
                .with_context(|| format!("gave up waiting: {what}"))?;
            let (word, numbers) = line.split_once(' ').unwrap_or((&line, ""));
            // A line that a reset cut short has no full stop.
            let Some(numbers) = numbers.strip_suffix('.') else {
                if word == "failed" {
                    bail!("the firmware has panicked, or cannot start");
                }
                continue;
            };
            match (word, &numbers.split(' ').map(str::parse).collect::<Result<Vec<i64>, _>>()?[..]) {
                ("queued", &[boot, uptime_ms, ref values @ ..]) => {
                    let (boot, uptime_ms, values) =
                        (boot.try_into()?, uptime_ms.try_into()?, values.as_chunks().0.to_vec());
                    self.samples.push(Queued { boot, uptime_ms, values, seen });
                }
                ("connected" | "disconnected" | "untrusted", &[untouched]) => {
                    self.untouched_stack_bytes = self.untouched_stack_bytes.min(untouched.try_into()?);
                }
                _ => bail!("the firmware says {line:?}"),
            }
            if holds(self, word) {
                return Ok(());
            }
        }
    }
}
