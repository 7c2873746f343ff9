//! What can be measured, beside which peers, and by which scenario. Each target stands beside its figure.

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

use super::peers::Peer;
use super::{
    Bench, backup, disk, fan_out, files, firmware, fleet, formats, grpc, ingest, live, node, outage, queries,
    ring_upkeep, shapes, tls,
};
use crate::cassandra::versus_ring;

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
pub(crate) enum Row {
    /// A gateway's acks, for 100 trucks with 16 messages in flight
    Acks,
    /// Its memory with a million messages waiting
    Memory,
    /// Its disk, once they are compacted
    Spool,
    /// Its uplink's bytes for that backlog
    Uplink,
    /// How fast the backlog drains into a node
    Drain,
    /// Acks for 1,000 trucks with one message in flight
    AcksSingle,
    /// The uplink's bytes for 100 trucks that report once a second
    Live,
    /// Line protocol of 10,000 trucks into one node
    Ingest,
    /// Latest values over HTTP. Needs wrk
    Latest,
    /// Raw readings over HTTP
    Range,
    /// Hourly averages
    Aggregates,
    /// Disk for the CSV files in $LONGHAUL_DATA
    Disk,
    /// Three nodes beside three of Cassandra. Needs Java 17 and Maven
    Quorum,
    /// A backlog over 1 Mbit/s with a round trip of 100 ms
    #[value(name = "link-1m")]
    Link1M,
    /// A million messages over 256 kbit/s
    #[value(name = "link-256k")]
    Link256K,
    /// Acks with each sync 20 ms slower, as on an SD card. Needs strace
    SlowSync,
    /// The first ack after a kill with ten million messages waiting
    Restart,
    /// The sensor library emptying its flash
    Firmware,
    /// Delivery to ten subscribers
    FanOut,
    /// Acks for each format of payload
    Formats,
    /// Acks for trucks on TLS
    Tls,
    /// A node's disk and its calls, from one client
    Node,
    /// A node's writes, latest values and ranges over gRPC
    Grpc,
    /// Line protocol and hourly averages of one long series
    OneSeries,
    /// A million devices with a few readings each, and sparse series over a year
    Shapes,
    /// Import and export
    Files,
    /// Backup and restore, on one node and on three
    Backup,
    /// Hints, a start after a kill, repair and a join, on three nodes
    RingUpkeep,
    /// 110,000 trucks through two gateways into two datacenters of three nodes
    Fleet,
}

pub(super) type Scenario = fn(&Bench) -> Result<()>;

/// Each with the rows that one run of it measures.
pub(super) const SCENARIOS: [(&[Row], Scenario); 23] = [
    (&[Row::Acks, Row::Memory, Row::Spool, Row::Uplink, Row::Drain], outage::many_in_flight),
    (&[Row::AcksSingle], outage::one_in_flight),
    (&[Row::Live], live::run),
    (&[Row::Ingest], ingest::trucks),
    (&[Row::Latest, Row::Range, Row::Aggregates], queries::run),
    (&[Row::Disk], disk::run),
    (&[Row::Link1M], |bench| outage::thin_link(bench, Row::Link1M, 1000, 30_000)),
    (&[Row::Link256K], |bench| outage::thin_link(bench, Row::Link256K, 256, 1_000_000)),
    (&[Row::SlowSync], outage::slow_sync),
    (&[Row::Restart], outage::restart),
    (&[Row::Firmware], firmware::run),
    (&[Row::FanOut], fan_out::run),
    (&[Row::Formats], formats::run),
    (&[Row::Tls], tls::run),
    (&[Row::Node], node::run),
    (&[Row::Grpc], grpc::run),
    (&[Row::OneSeries], ingest::one_series),
    (&[Row::Shapes], shapes::run),
    (&[Row::Files], files::run),
    (&[Row::Backup], backup::run),
    (&[Row::RingUpkeep], ring_upkeep::run),
    (&[Row::Fleet], fleet::run),
    (&[Row::Quorum], versus_ring::run),
];

impl Row {
    pub(super) fn is_default(self) -> bool {
        self <= Self::Quorum
    }

    /// Those that must be installed. Cassandra is fetched instead.
    pub(super) fn peers(self) -> &'static [Peer] {
        use Row::*;
        match self {
            Acks | AcksSingle | Memory => &[Peer::Mosquitto, Peer::Nats],
            Spool => &[Peer::Nats],
            Uplink | Drain | Live | Link1M | Firmware | FanOut | Formats | Tls => &[Peer::Mosquitto],
            Ingest | Latest | Range | Aggregates | Disk | OneSeries | Shapes => &[Peer::VictoriaMetrics],
            Quorum | Link256K | SlowSync | Restart | Node | Grpc | Files | Backup | RingUpkeep | Fleet => &[],
        }
    }

    /// A program that it needs with or without peers, and whose Debian package has the same name.
    pub(super) fn tool(self) -> Option<&'static str> {
        match self {
            Self::Latest => Some("wrk"),
            Self::SlowSync => Some("strace"),
            _ => None,
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
