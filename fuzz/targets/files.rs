//! Users' files and bodies of line protocol. What a file gives must survive an export and an import.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use longhaul_codec::Readings;
use longhaul_core::Timestamp;
use longhaul_formats::file::{File, Options};
use longhaul_formats::{csv, read_lines};
use longhaul_fuzz::{check_readings, mutate};

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let seeds = [
        (0, "time,device,t,on\n2027-03-29T14:05:00.5+01:00,a,1021.5,true\n1806364807,b,-3,\"x\"\"\ny\"\n"),
        (1, "Title\r\nDate;Time;t;;\r\n25.10.2026;02:30;1.021,5;;\r\n25.10.2026;2:30:07 AM;N/A;;\r\n"),
        (
            0,
            "time,device,metric,value,type\n\"Mon, 29 Mar 2027 16:05 GMT\",'=a,t,20,float\n20270330000007,b,t,\"';'=\",text\n",
        ),
        (
            0,
            "{\"ts\":1806329100.5,\"device\":7,\"a\":{\"b\":[1,null,\"x\"]}}\n{\"ts\":\"2027-03-29\",\"device\":\"a\",\"metric\":\"t\",\"value\":1e3}",
        ),
        (2, "46475,5\t1\n46476\t2\n"),
        (
            3,
            "# note\ncpu,host=a\\\\ b,core=0 idle=99,n=3i,on=t,s=\"a\\\"\nb\" 1700000000000000000\nm,device=d v=1u\n",
        ),
    ];
    seeds.iter().map(|(mode, text)| [&[*mode], text.as_bytes()].concat()).collect()
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate(&SEEDS, data, size, max_size, random)
});

fuzz_target!(|data: &[u8]| {
    let Some((mode, bytes)) = data.split_first() else { return };
    let of_device =
        || Options { device: "d".parse().ok(), zone: "Europe/Berlin".parse().ok(), ..Options::default() };
    let options = match mode % 4 {
        0 => Options::default(),
        1 => of_device(),
        2 => Options {
            columns: vec!["time".into(), "n".into()],
            time_format: "excel".parse().ok(),
            ..of_device()
        },
        _ => {
            let read = read_lines(bytes, Default::default(), Default::default(), Timestamp::default);
            return read.iter().for_each(|read| check_readings(&read.readings));
        }
    };
    if let Some(readings) = import(bytes, &options) {
        check_readings(&readings);
        assert_eq!(import(&export(&readings), &Options::default()), Some(readings));
    }
});

fn import(bytes: &[u8], options: &Options) -> Option<Readings> {
    File::open(bytes, || Some(Ok(bytes)), options).ok()?.next_batch(drop).ok()?
}

fn export(readings: &Readings) -> Vec<u8> {
    let mut rows = csv::Rows::default();
    rows.bytes.extend(csv::HEADER.bytes());
    for held in &readings.devices {
        for series in &held.series {
            let names = csv::Names::new(&held.device, &series.metric);
            series.cells.iter().for_each(|cell| rows.push(cell.time, &names, &cell.value));
        }
    }
    rows.bytes
}
