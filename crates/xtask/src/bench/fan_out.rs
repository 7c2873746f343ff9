//! Trucks publish, and each subscriber must get every message.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Device, Process, Version};

use super::load::Trucks;
use super::meter::{Measurement, Meter};
use super::mosquitto::{self, Broker};
use super::peers::Peer;
use super::report::{Figure, LONGHAUL};
use super::rows::Row;
use super::sample::{self, Encode};
use super::{Bench, backlog};

const SUBSCRIBERS: usize = 10;

struct Case {
    title: &'static str,
    encode: Encode,
    /// Of publishing and of subscribing.
    qos: [u8; 2],
    is_lasting: bool,
}

const PLAIN: Encode = |sample| (format!("plain/truck-{}", sample.truck), sample::json(sample).1);

const CASES: [Case; 5] = [
    Case { title: "readings, QoS 1", encode: sample::json, qos: [1, 1], is_lasting: false },
    Case { title: "readings, sessions last", encode: sample::json, qos: [1, 1], is_lasting: true },
    Case { title: "readings, QoS 0", encode: sample::json, qos: [0, 0], is_lasting: false },
    Case { title: "no route, QoS 1", encode: PLAIN, qos: [1, 1], is_lasting: false },
    Case { title: "no route, QoS 0", encode: PLAIN, qos: [0, 0], is_lasting: false },
];

pub(super) fn run(bench: &Bench) -> Result<()> {
    for case in CASES {
        let trucks = Trucks::encoded(bench.shape(100, 16, 100_000), 0, case.qos[0], case.encode);
        let figure = Figure::more(Row::FanOut, format!("Deliveries a second, {}", case.title));
        for _ in 0..bench.rounds() {
            let cluster = bench.cluster(&["eu:1"]);
            if let Some(program) = bench.peer(Peer::Mosquitto) {
                let Broker { process, address } = Broker::forgetful(&cluster, program)?;
                bench.record(&figure, mosquitto::NAME, measure(&process, &address, &case, &trucks)?);
            }
            // Neither has a limit on its queues.
            let gateway = cluster.start_gateway(&[
                backlog::LARGE_SPOOL,
                "broker.max_bytes=2GiB",
                "broker.max_queued_bytes=2GiB",
            ]);
            bench.record(
                &figure,
                LONGHAUL,
                measure(&gateway, &cluster.file.gateways[0].mqtt, &case, &trucks)?,
            );
        }
    }
    Ok(())
}

fn measure(broker: &Process, address: &str, case: &Case, trucks: &Trucks) -> Result<Measurement> {
    let (total, qos) = (trucks.shape.messages(), case.qos[1]);
    let subscribe = |number| {
        let mut subscriber =
            Device::connect(address, Version::V311, &format!("subscriber-{number}"), !case.is_lasting);
        ensure!(subscriber.subscribe("#", qos) == qos, "the subscription failed");
        Ok(std::thread::spawn(move || receive(subscriber.socket, total)))
    };
    let threads = (0..SUBSCRIBERS).map(subscribe).collect::<Result<Vec<_>>>()?;
    Meter::start([broker]).time(|| {
        trucks.publish(address)?;
        threads.into_iter().try_for_each(|thread| thread.join().ok().context("a subscriber panicked")?)?;
        Ok(total * SUBSCRIBERS)
    })
}

/// Acknowledges whatever each read brings, with one write.
fn receive(mut socket: TcpStream, mut missing: usize) -> Result<()> {
    let (mut buffer, mut filled, mut acks) = (vec![0; 256 << 10], 0, Vec::new());
    while missing > 0 {
        let read =
            socket.read(&mut buffer[filled..]).with_context(|| format!("{missing} messages did not come"))?;
        ensure!(read > 0, "the server closed the connection");
        let mut rest = &buffer[..filled + read];
        while let Some((kind, body)) = take_packet(&mut rest) {
            ensure!(kind >> 4 == 3, "not a PUBLISH");
            if kind & 6 != 0 {
                let id = 2 + usize::from(body[1]);
                acks.extend([0x40, 2, body[id], body[id + 1]]);
            }
            missing -= 1;
        }
        let left = filled + read - rest.len()..filled + read;
        filled = left.len();
        buffer.copy_within(left, 0);
        socket.write_all(&acks)?;
        acks.clear();
    }
    Ok(())
}

/// For packets of under 16 KiB.
fn take_packet<'a>(input: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (kind, len, rest) = match **input {
        [kind, len @ ..0x80, ref rest @ ..] => (kind, usize::from(len), rest),
        [kind, low, high, ref rest @ ..] => (kind, usize::from(low & 0x7f) | usize::from(high) << 7, rest),
        _ => return None,
    };
    let body;
    (body, *input) = rest.split_at_checked(len)?;
    Some((kind, body))
}
