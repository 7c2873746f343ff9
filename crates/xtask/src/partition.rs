//! R4: two datacenters in network namespaces of their own, 160 ms apart, and then cut apart.
//!
//! The link between them is a pair of TUN devices, and this program carries every IP packet across. So a
//! cut is what it is in the field: packets vanish, and TCP hears nothing.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use longhaul_tests::{Api, Cluster, Load, Programs, assert_mentions, eventually};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;
use tun_rs::{DeviceBuilder, SyncDevice};

use crate::output_of;

const ROUND_TRIP: Duration = Duration::from_millis(160);
const LINK_PACKETS: usize = 16_384;
/// Each is on its namespace's loopback device. Nothing outside can reach them.
const ADDRESSES: [&str; 2] = ["10.77.0.1", "10.77.0.2"];
const TIMED_CALLS: usize = 21;

pub(crate) fn run(programs: &Programs) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "network namespaces need root");
    let (sites, is_cut) = ([Site::new(0)?, Site::new(1)?], Arc::new(AtomicBool::new(false)));
    for (from, to) in [(0, 1), (1, 0)] {
        carry(sites[from].link.clone(), sites[to].link.clone(), is_cut.clone());
    }
    let cluster = Cluster::with_datacenters(programs, &["eu:3", "us:3"]);
    let address =
        |node: usize| format!("{}:{}", ADDRESSES[node / 3], usize::from(cluster.base_port) + 4 * node + 2);
    let founders = format!("ring.founders={:?}", Vec::from_iter((0..6).map(address)));
    let start = |node: usize| {
        sites[node / 3]
            .inside(|| cluster.start_node_at(node, &[&format!("ring.listen={}", address(node)), &founders]))
    };
    let mut nodes = Vec::from_iter((0..6).map(|node| Some(start(node))));
    let [eu, us] = [0, 3].map(|node| cluster.node_at(node));
    let sees = |api: &Api, up: usize| {
        let is_so = || {
            api.get("/v1/status")["nodes"]
                .as_array()
                .is_some_and(|nodes| nodes.iter().filter(|node| node["up"] == true).count() == up)
        };
        eventually(&format!("{up} nodes are up"), is_so);
    };
    let write = |api: &Api, level: &str| {
        let body = json!({"readings": [{"device": "d", "metric": "n", "value": 1}]}).to_string();
        api.call("POST", &format!("/v1/readings?consistency={level}"), &body)
    };

    let [local_write, local_read, each_write, each_read] = sites[0].inside(|| {
        sees(&eu, 6);
        let read = |level| eu.call("GET", &format!("/v1/latest?device=d&consistency={level}"), "");
        ["LOCAL_QUORUM", "EACH_QUORUM"]
            .map(|level| [median(|| write(&eu, level).0), median(|| read(level).0)])
            .concat()
            .try_into()
            .unwrap_or([Duration::MAX; 4])
    });
    println!(
        "partition: with {ROUND_TRIP:?} between datacenters, the median write takes {local_write:.1?} at LOCAL_QUORUM and \
         {each_write:.1?} at EACH_QUORUM, and the median read {local_read:.1?} and {each_read:.1?}"
    );
    ensure!(each_write.min(each_read) >= ROUND_TRIP, "the link adds no delay");
    ensure!(local_write.max(local_read) < ROUND_TRIP, "LOCAL_QUORUM waits for the far datacenter");

    let loads = [("eu", 0), ("us", 1)].map(|(name, site)| {
        sites[site].inside(|| {
            Load::start(
                name,
                Vec::from_iter((0..3).map(|node| cluster.node_at(3 * site + node))),
                "LOCAL_QUORUM",
            )
        })
    });
    loads.iter().for_each(Load::goes_on);
    is_cut.store(true, Ordering::Relaxed);
    for (site, api) in sites.iter().zip([&eu, &us]) {
        site.inside(|| {
            assert_mentions(
                write(api, "EACH_QUORUM").1,
                &["503", "EACH_QUORUM cannot be met: replicas needed 2, alive"],
            );
            sees(api, 3);
            // Status sees that a node does not answer sooner than gossip gives it up.
            eventually("all three count as down", || {
                write(api, "EACH_QUORUM").1.to_string().contains("needed 2, alive 0")
            });
        });
    }
    // The smaller side of Raft, with one more node down, so that the restarted one is needed.
    nodes[4] = None;
    nodes[4] = Some(start(4));
    nodes[5] = None;
    loads.iter().for_each(Load::goes_on);
    nodes[5] = Some(start(5));

    is_cut.store(false, Ordering::Relaxed);
    sites[1].inside(|| eventually("the datacenters meet again", || write(&us, "ALL").0 == 200));
    let acknowledged = loads.map(Load::finish);
    for node in 0..6 {
        let has_all =
            || acknowledged.iter().all(|written| written.missing(&cluster.node_at(node), "LOCAL_ONE") == 0);
        sites[node / 3].inside(|| eventually("every node has every reading", has_all));
    }
    println!(
        "partition: all {} readings of both sides reached all six nodes",
        acknowledged.iter().map(|written| written.count()).sum::<usize>()
    );
    Ok(())
}

/// A namespace that exists while this lives. Threads and processes that begin inside it stay there.
struct Site {
    namespace: File,
    link: Arc<SyncDevice>,
}

impl Site {
    fn new(index: usize) -> Result<Self> {
        // The name is needed only to get hold of the namespace.
        let name = format!("longhaul-{}-{index}", std::process::id());
        output_of(Command::new("ip").args(["netns", "add", &name]))?;
        let namespace = File::open(format!("/run/netns/{name}"));
        output_of(Command::new("ip").args(["netns", "delete", &name]))?;
        let (namespace, own, other) = (namespace?, ADDRESSES[index], ADDRESSES[1 - index]);
        let link = inside(&namespace, || {
            let link = DeviceBuilder::new().name("wan").build_sync()?;
            for command in [
                "link set lo up",
                &format!("address add {own}/32 dev lo"),
                "link set wan up",
                &format!("route add {other}/32 dev wan src {own}"),
            ] {
                output_of(Command::new("ip").args(command.split(' ')))?;
            }
            anyhow::Ok(Arc::new(link))
        })?;
        Ok(Self { namespace, link })
    }

    fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        inside(&self.namespace, work)
    }
}

fn inside<T: Send>(namespace: &File, work: impl FnOnce() -> T + Send) -> T {
    let enter = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
            .expect("root may enter a namespace");
        work()
    };
    std::thread::scope(|scope| {
        scope.spawn(enter).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// One direction of the link, until the program ends.
fn carry(from: Arc<SyncDevice>, to: Arc<SyncDevice>, is_cut: Arc<AtomicBool>) {
    let (sender, on_the_way) = std::sync::mpsc::sync_channel(LINK_PACKETS);
    std::thread::spawn(move || {
        let mut packet = vec![0; 1 << 16];
        while let Ok(len) = from.recv(&mut packet) {
            let _ = sender.try_send((Instant::now() + ROUND_TRIP / 2, packet[..len].to_vec()));
        }
    });
    std::thread::spawn(move || {
        for (arrival, packet) in on_the_way {
            std::thread::sleep(arrival.saturating_duration_since(Instant::now()));
            if !is_cut.load(Ordering::Relaxed) {
                let _ = to.send(&packet);
            }
        }
    });
}

fn median(call: impl Fn() -> u16) -> Duration {
    let mut times = [(); TIMED_CALLS].map(|()| {
        let start = Instant::now();
        assert_eq!(call(), 200);
        start.elapsed()
    });
    times.sort();
    times[TIMED_CALLS / 2]
}
