//! A real power cut. `kill -9` leaves the page cache, so it proves nothing about fsync. Here each data
//! directory is an ext4 image of its own, which is shut down without flushing its journal.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Cluster, Load, Process, Programs, Version, eventually};
use serde_json::json;

use crate::output_of;

const EXT4_IOC_SHUTDOWN: rustix::ioctl::Opcode = 0x8004_587d;
const WITHOUT_JOURNAL_FLUSH: u32 = 2;
const IMAGE_BYTES: u64 = 512 << 20;
/// Bounds each load. The cut comes long before.
const MOST_MESSAGES: i64 = 3_000_000;

/// Whose power is cut in each round: the gateway's, the node's.
const ROUNDS: [(bool, bool); 6] =
    [(true, false), (false, true), (true, true), (true, false), (false, true), (true, true)];

pub(crate) fn run(programs: &Programs) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "mounting disk images needs root");
    cut_gateway_and_node(programs).and_then(|()| cut_all_replicas(programs))
}

fn cut_gateway_and_node(programs: &Programs) -> Result<()> {
    let cluster = Cluster::new(programs);
    let (gateway_disk, node_disk) =
        (Image::new(&cluster.path("gateway-disk"))?, Image::new(&cluster.path("node-disk"))?);
    // Small enough that cuts also land in flushes, merges and trims.
    let start_gateway = || {
        cluster.start_gateway(&[&gateway_disk.as_data_dir(), "spool.max_bytes=16MiB", "uplink.linger_ms=2"])
    };
    let start_node = || cluster.start_node(&[&node_disk.as_data_dir(), "storage.memtable_bytes=1MiB"]);
    let mut acknowledged = Vec::new();

    for (round, (cuts_gateway, cuts_node)) in ROUNDS.into_iter().enumerate() {
        // While the gateway alone is tested, the node is down, so the spool has the only copy.
        let (node, gateway) = (cuts_node.then(start_node), start_gateway());
        let (by_mqtt, by_http) = (format!("mqtt{round}"), format!("http{round}"));
        let (mut device, before) = (cluster.device(Version::V311), cluster.gateway.ledger());
        let (published, posted) = std::thread::scope(|scope| {
            let message =
                |n| (format!("sensors/{by_mqtt}"), json!({"ts": 1_700_000_000 + n, "n": n}).to_string());
            let publisher = scope.spawn(move || device.publish_all((0..MOST_MESSAGES).map(message), 64));
            let poster = scope.spawn(|| {
                let body = |n| json!({"readings": [{"device": by_http, "metric": "n", "time": 1_700_000_000 + n, "value": n}]}).to_string();
                (0..MOST_MESSAGES).take_while(|&n| cluster.node.try_call("POST", "/v1/readings", &body(n)).is_some_and(|(status, _)| status == 200)).count()
            });
            let (counter, more) =
                (if cuts_node { "forwarded" } else { "accepted" }, fastrand::u64(60_000..120_000));
            let waiting = if cuts_node { before["pending"].as_u64().unwrap_or(0) } else { 0 };
            eventually("the load is under way", || {
                cluster.gateway.ledger()[counter].as_u64()
                    > before[counter].as_u64().map(|count| count + waiting + more)
            });
            let victims = [(cuts_gateway.then_some(&gateway), &gateway_disk), (node.as_ref(), &node_disk)];
            let cut = victims
                .into_iter()
                .try_for_each(|(process, disk)| process.map_or(Ok(()), |process| disk.cut_power(process)));
            if cuts_gateway {
                gateway.kill();
            } else {
                // A clean stop records all that the node said it had stored, so none of it is sent again.
                assert!(gateway.terminate().success());
            }
            drop(node);
            cut.map(|()| (publisher.join().unwrap_or(0), poster.join().unwrap_or(0)))
        })?;
        ensure!(published > 0 && (posted > 0 || !cuts_node), "round {round} had no load");
        [(cuts_gateway, &gateway_disk), (cuts_node, &node_disk)]
            .iter()
            .filter(|(cuts, _)| *cuts)
            .try_for_each(|(_, disk)| disk.restore_power())?;
        acknowledged.extend([(by_mqtt, published), (by_http, posted)]);
    }

    let (_node, _gateway) = (start_node(), start_gateway());
    let ledger = cluster.gateway.drained();
    ensure!(ledger["forwarded"] == ledger["accepted"], "the ledger is {ledger}");
    for (device, count) in &acknowledged {
        let stored = cluster.node.readings(&format!("/v1/readings?device={device}"));
        let missing = (0..*count).find(|&n| stored.get(n).is_none_or(|reading| reading["value"] != n));
        ensure!(missing.is_none(), "{device}: of {count} acknowledged readings, number {missing:?} is lost");
    }
    let total: usize = acknowledged.iter().map(|(_, count)| count).sum();
    println!("power-cut: all {total} acknowledged readings survived {} rounds of cuts", ROUNDS.len());
    Ok(())
}

/// R1: all replicas lose power together, under writes at QUORUM.
fn cut_all_replicas(programs: &Programs) -> Result<()> {
    let cluster = Cluster::with_datacenters(programs, &["eu:3"]);
    let disks =
        (0..3).map(|node| Image::new(&cluster.path(&format!("disk-{node}")))).collect::<Result<Vec<_>>>()?;
    let start = || {
        let start = |(node, disk): (_, &Image)| {
            cluster.start_node_at(node, &[&disk.as_data_dir(), "storage.memtable_bytes=256KiB"])
        };
        Vec::from_iter(disks.iter().enumerate().map(start))
    };
    let (mut nodes, mut total) = (start(), 0);
    for round in 0..3 {
        let apis = || (0..3).map(|node| cluster.node_at(node)).collect();
        let loads =
            Vec::from_iter((0..6).map(|client| Load::start(&format!("r{round}c{client}"), apis(), "QUORUM")));
        loads.iter().for_each(Load::goes_on);
        nodes.iter().for_each(Process::freeze);
        disks.iter().zip(&nodes).try_for_each(|(disk, node)| disk.cut_power(node))?;
        nodes.clear();
        let acknowledged = Vec::from_iter(loads.into_iter().map(Load::finish));
        disks.iter().try_for_each(Image::restore_power)?;
        nodes = start();
        // With a node away, the other two must have a copy between them.
        nodes.remove(round);
        for written in acknowledged {
            let missing = written.missing(&cluster.node_at((round + 1) % 3), "QUORUM");
            ensure!(
                missing == 0,
                "round {round}: {missing} of {} acknowledged readings are lost",
                written.count()
            );
            total += written.count();
        }
        nodes.clear();
        nodes = start();
    }
    println!("power-cut: all {total} readings acknowledged at QUORUM survived 3 cuts of all their replicas");
    Ok(())
}

/// An ext4 image that is mounted while this lives.
struct Image {
    file: PathBuf,
    mount: PathBuf,
}

impl Image {
    fn new(mount: &Path) -> Result<Self> {
        let image = Self { file: mount.with_extension("img"), mount: mount.to_owned() };
        fs::create_dir(mount)?;
        File::create(&image.file)?.set_len(IMAGE_BYTES)?;
        output_of(Command::new("mkfs.ext4").arg("-q").arg(&image.file))?;
        image.mount().map(|()| image)
    }

    fn as_data_dir(&self) -> String {
        format!("data_dir={}/data", self.mount.display())
    }

    fn mount(&self) -> Result<()> {
        output_of(Command::new("mount").args(["-o", "loop"]).arg(&self.file).arg(&self.mount)).map(drop)
    }

    fn cut_power(&self, user: &Process) -> Result<()> {
        let (dir, parent) = (File::open(&self.mount)?, self.mount.parent().context("no parent")?);
        // On any other directory, this call would shut down the machine's own file system.
        ensure!(
            dir.metadata()?.dev() != parent.metadata()?.dev(),
            "{} is not a mount point",
            self.mount.display()
        );
        fs::write(self.mount.join("canary"), "never synced")?;
        // A real cut stops the processor too. Without that, an fdatasync that races the shutdown can
        // report success for data that it never wrote, and the process would go on to acknowledge it.
        user.freeze();
        #[expect(unsafe_code, reason = "no library wraps this ioctl")]
        // SAFETY: EXT4_IOC_SHUTDOWN reads one u32 of flags through its argument, and writes nothing.
        unsafe {
            rustix::ioctl::ioctl(
                &dir,
                rustix::ioctl::Setter::<EXT4_IOC_SHUTDOWN, u32>::new(WITHOUT_JOURNAL_FLUSH),
            )?;
        }
        Ok(())
    }

    fn restore_power(&self) -> Result<()> {
        output_of(Command::new("umount").arg(&self.mount))?;
        self.mount()?;
        let canary = self.mount.join("canary");
        ensure!(
            fs::read(&canary).unwrap_or_default() != b"never synced",
            "an unsynced file survived, so this was no power cut"
        );
        let _ = fs::remove_file(canary);
        Ok(())
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(&self.mount).status();
    }
}
