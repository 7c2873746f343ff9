//! Trucks publish, and each subscriber must get every message.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Cluster, Device, Programs, Version};

use super::load::{self, Encode, Truck};
use super::{Args, mosquitto, print_head, print_rates};

struct Case {
    title: &'static str,
    encode: Encode,
    /// Of publishing and of subscribing.
    qos: [u8; 2],
    is_lasting: bool,
}

const PLAIN: Encode = |sample| (format!("plain/truck-{}", sample.truck), load::json(sample).1);

const CASES: [Case; 5] = [
    Case { title: "readings, QoS 1", encode: load::json, qos: [1, 1], is_lasting: false },
    Case { title: "the same, sessions last", encode: load::json, qos: [1, 1], is_lasting: true },
    Case { title: "readings, QoS 0", encode: load::json, qos: [0, 0], is_lasting: false },
    Case { title: "no route, QoS 1", encode: PLAIN, qos: [1, 1], is_lasting: false },
    Case { title: "no route, QoS 0", encode: PLAIN, qos: [0, 0], is_lasting: false },
];

pub(super) fn run(programs: &Programs, args: &Args, subscribers: usize) -> Result<()> {
    print_head("deliveries a second");
    for case in CASES {
        let trucks = load::trucks_as(args.devices, args.messages / args.devices, 0, case.qos[0], case.encode);
        let measure = |address: &str| measure(address, args, &case, &trucks, subscribers);
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..args.rounds {
            let cluster = Cluster::in_dir(programs, &programs.longhaul.with_file_name(""));
            theirs.extend(mosquitto::alone(&cluster, args, measure)?);
            // Neither has a limit on its queues.
            let _gateway = cluster.start_gateway(&[
                "spool.max_bytes=16GiB",
                "broker.max_bytes=2GiB",
                "broker.max_queued_bytes=2GiB",
            ]);
            ours.push(measure(&cluster.file.gateways[0].mqtt)?);
        }
        print_rates(case.title, ours, theirs);
    }
    Ok(())
}

fn measure(
    address: &str,
    args: &Args,
    case: &Case,
    trucks: &[Arc<Truck>],
    subscribers: usize,
) -> Result<f64> {
    let (total, qos) = (args.total(), case.qos[1]);
    let subscribe = |number| {
        let mut subscriber =
            Device::connect(address, Version::V311, &format!("subscriber-{number}"), !case.is_lasting);
        ensure!(subscriber.subscribe("#", qos) == qos, "the subscription failed");
        Ok(std::thread::spawn(move || receive(subscriber.socket, total)))
    };
    let (threads, start) = ((0..subscribers).map(subscribe).collect::<Result<Vec<_>>>()?, Instant::now());
    load::publish(address, trucks, args.in_flight)?;
    threads.into_iter().try_for_each(|thread| thread.join().ok().context("a subscriber panicked")?)?;
    Ok((total * subscribers) as f64 / start.elapsed().as_secs_f64())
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
