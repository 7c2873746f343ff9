//! Real Apache Cassandra on loopback: fetched from Maven Central, with one 127.0.0.x address for each node.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use longhaul::DcCount;
use longhaul_tests::Process;
use scylla::client::session_builder::SessionBuilder;
use tokio::runtime::Runtime;

pub(crate) const VERSION: &str = "5.0.9";
/// The newest that this Cassandra supports. On 25 it does not start.
const JAVA: u32 = 17;
/// The settings that Longhaul ships.
pub(super) const SYNCED: &str = include_str!("../../../../deploy/cassandra/cassandra.yaml");
const MOST_NODES: usize = 16;
/// For each node, since they share the cores.
const STARTUP: Duration = Duration::from_secs(120);

/// The insides of the JDK that Cassandra reaches into.
const OPENED: [&str; 19] = [
    "java.base/java.io",
    "java.base/java.lang",
    "java.base/java.lang.module",
    "java.base/java.lang.reflect",
    "java.base/java.net",
    "java.base/java.nio",
    "java.base/java.util",
    "java.base/java.util.concurrent",
    "java.base/java.util.concurrent.atomic",
    "java.base/jdk.internal.loader",
    "java.base/jdk.internal.math",
    "java.base/jdk.internal.misc",
    "java.base/jdk.internal.module",
    "java.base/jdk.internal.ref",
    "java.base/jdk.internal.reflect",
    "java.base/sun.nio.ch",
    "java.management/com.sun.jmx.remote.security",
    "java.rmi/sun.rmi.registry",
    "jdk.management/com.sun.management.internal",
];

/// A cluster's files and addresses, whether or not it runs.
pub(super) struct Servers {
    pub(super) dir: PathBuf,
    /// Each node's datacenter.
    pub(super) nodes: Vec<String>,
    port: u16,
    storage_port: u16,
    heap: &'static str,
}

impl Servers {
    pub(super) fn new(dir: &Path, datacenters: &[DcCount], port: u16, storage_port: u16) -> Result<Self> {
        let nodes: Vec<_> =
            datacenters.iter().flat_map(|dc| vec![dc.name.clone(); dc.count.into()]).collect();
        ensure!(nodes.len() <= MOST_NODES, "--dc: the limit is {MOST_NODES} nodes");
        let heap = if nodes.len() == 1 { "2g" } else { "768m" };
        Ok(Self { dir: dir.to_owned(), nodes, port, storage_port, heap })
    }

    pub(super) fn address(&self, node: usize) -> String {
        format!("{}:{}", host(node), self.port)
    }

    pub(super) fn home(&self, node: usize) -> PathBuf {
        self.dir.join(format!("node-{}", node + 1))
    }

    /// Starts the nodes together, with `settings` added to their configs, and waits until they serve.
    pub(super) fn start(&self, nodes: &[usize], settings: &str) -> Result<Vec<Process>> {
        let libraries = fetch()?;
        let started =
            nodes.iter().map(|&node| self.spawn(node, settings, &libraries)).collect::<Result<Vec<_>>>()?;
        let logged = |node: usize, line: &str| {
            fs::read_to_string(self.home(node).join("log")).is_ok_and(|log| log.contains(line))
        };
        let is_ready = |node: usize| {
            let sees = |peer| {
                peer == node || logged(node, &format!("/{}:{} is now UP", host(peer), self.storage_port))
            };
            logged(node, "Startup complete") && (0..self.nodes.len()).all(sees) && self.lists_all(node)
        };
        Ok(started
            .into_iter()
            .zip(nodes)
            .map(|(process, &node)| process.ready_within(STARTUP * nodes.len() as u32, || is_ready(node)))
            .collect())
    }

    /// A peer is up before it owns tokens, and a driver is told of it only then.
    fn lists_all(&self, node: usize) -> bool {
        let listed = || {
            let session =
                Runtime::new().ok()?.block_on(SessionBuilder::new().known_node(self.address(node)).build());
            Some(session.ok()?.get_cluster_state().get_nodes_info().len())
        };
        // On a thread of its own, since the caller's may be inside a runtime.
        self.nodes.len() == 1
            || thread::scope(|scope| scope.spawn(listed).join())
                .is_ok_and(|listed| listed == Some(self.nodes.len()))
    }

    fn spawn(&self, node: usize, settings: &str, libraries: &Path) -> Result<Process> {
        let (home, address) = (self.home(node), self.address(node));
        TcpListener::bind(&address).with_context(|| format!("cannot listen on {address}"))?;
        let seeds: Vec<_> =
            (0..self.nodes.len()).map(|seed| format!("{}:{}", host(seed), self.storage_port)).collect();
        // Each datacenter's nodes spread evenly over the ring.
        let peers = || self.nodes.iter().enumerate().filter(|(_, dc)| **dc == self.nodes[node]);
        let share =
            u64::MAX / peers().count() as u64 * peers().take_while(|(peer, _)| *peer < node).count() as u64;
        let yaml = format!(
            include_str!("node.yaml.in"),
            token = (share + node as u64).cast_signed(),
            seeds = seeds.join(","),
            host = host(node),
            storage_port = self.storage_port,
            port = self.port
        );
        fs::create_dir_all(home.join("triggers"))?;
        fs::write(home.join("cassandra.yaml"), yaml + settings)?;
        fs::write(
            home.join("cassandra-rackdc.properties"),
            format!("dc={}\nrack=rack1\n", self.nodes[node]),
        )?;
        fs::write(home.join("logback.xml"), include_str!("logback.xml"))?;
        fs::write(home.join("log"), "")?;

        let jamm = fs::read_dir(libraries)?
            .flatten()
            .find(|jar| jar.file_name().to_string_lossy().starts_with("jamm-"));
        let mut java = Command::new(java_home()?.join("bin/java"));
        java.arg(format!("-Dcassandra.storagedir={}", home.display()))
            .args([format!("-Xms{}", self.heap), format!("-Xmx{}", self.heap)])
            .args([
                "-XX:+UseParallelGC",
                "-XX:+PerfDisableSharedMem",
                "-Djava.net.preferIPv4Stack=true",
                "-Dcassandra-foreground=yes",
            ])
            .args(["-Dcassandra.skip_wait_for_gossip_to_settle=0", "-Dcassandra.superuser_setup_delay_ms=0"])
            .args(["-Dcassandra.ring_delay_ms=1000", "-Dcassandra.shutdown_announce_in_ms=0"])
            .arg(format!("-javaagent:{}", jamm.context("jamm was not downloaded")?.path().display()))
            .args(OPENED.map(|package| format!("--add-opens={package}=ALL-UNNAMED")))
            .arg("-cp")
            .arg(std::env::join_paths([home.clone(), libraries.join("*")])?)
            .arg("org.apache.cassandra.service.CassandraDaemon");
        Ok(Process::spawn(java.current_dir(&home), &home.join("log")))
    }
}

fn host(node: usize) -> String {
    format!("127.0.0.{}", node + 1)
}

/// `JAVA_HOME` if that is the right release, and otherwise one that a package has installed.
fn java_home() -> Result<PathBuf> {
    let named = std::env::var_os("JAVA_HOME").map(PathBuf::from);
    let installed = fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|entry| entry.path());
    let line = format!("JAVA_VERSION=\"{JAVA}");
    let fits =
        |home: &PathBuf| fs::read_to_string(home.join("release")).is_ok_and(|text| text.contains(&line));
    named.into_iter().chain(installed).find(fits).with_context(|| {
        format!("Cassandra {VERSION} needs Java {JAVA}: install it in /usr/lib/jvm, or set JAVA_HOME to it")
    })
}

/// Where downloads and the data of `up` are kept.
pub(super) fn cache() -> Result<PathBuf> {
    Ok(crate::target_dir()?.join("cassandra"))
}

/// The directory of Cassandra's jars.
fn fetch() -> Result<PathBuf> {
    let (cache, unfinished) = (cache()?, "downloading");
    let libraries = cache.join(VERSION);
    if !libraries.exists() {
        eprintln!("Downloading Cassandra {VERSION} with Maven");
        fs::create_dir_all(&cache)?;
        fs::write(cache.join("pom.xml"), include_str!("pom.xml").replace("$version", VERSION))?;
        let mut maven = Command::new("mvn");
        maven.args(["--batch-mode", "--quiet", "dependency:copy-dependencies", "-DincludeScope=runtime"]);
        // Some dependencies name repositories of their own, though Maven Central has all that is needed.
        maven.arg("--ignore-transitive-repositories");
        let status = maven.arg(format!("-DoutputDirectory={unfinished}")).current_dir(&cache).status();
        ensure!(status.context("cannot run mvn: install Maven 3.10")?.success(), "the download failed");
        fs::rename(cache.join(unfinished), &libraries)?;
    }
    Ok(libraries)
}
