//! Files as people save them.

#![cfg(test)]

use std::io;

use longhaul_codec::{DeviceReadings, Series};
use longhaul_core::{Timestamp, Value};
use longhaul_formats::file::{File, Options, Summary};
use longhaul_formats::{Rfc3339, csv};

const CLEAN: [&str; 3] = [
    "a on 2027-03-29T14:05:00Z Bool(true)",
    "a t 2027-03-29T14:05:00Z Float(1021.5)",
    "b t 2027-03-30T00:00:07Z Int(-3)",
];

#[derive(Debug)]
struct Read {
    readings: Vec<String>,
    bad: Vec<String>,
    summary: Summary,
}

fn read_with(bytes: impl AsRef<[u8]>, options: &Options) -> Result<Read, String> {
    let bytes = bytes.as_ref();
    let mut file = File::open(bytes, || Some(Ok(bytes)), options).map_err(|error| error.to_string())?;
    let (mut readings, mut bad) = (Vec::new(), Vec::new());
    while let Some(batch) = file.next_batch(|row| bad.push(format!("{}: {}", row.line, row.problem))).unwrap()
    {
        for DeviceReadings { device, series } in batch.devices {
            for Series { metric, cells } in series {
                readings.extend(cells.iter().map(|cell| {
                    format!(
                        "{device} {metric} {} {:?}",
                        Rfc3339(cell.time),
                        cell.value.map_text(AsRef::as_ref)
                    )
                }));
            }
        }
    }
    Ok(Read { readings, bad, summary: file.finish() })
}

fn read(bytes: impl AsRef<[u8]>) -> Read {
    read_with(bytes, &Options::default()).unwrap()
}

fn of_device() -> Options {
    Options { device: Some("d".parse().unwrap()), ..Options::default() }
}

/// The times of a file of one column of values, in the order of its rows.
fn times(written: &[&str], options: &Options) -> Result<Vec<String>, String> {
    let rows: String = written.iter().zip(0..).map(|(time, row)| format!("\"{time}\",{row}\n")).collect();
    let Read { mut readings, bad, .. } = read_with(format!("time,n\n{rows}"), options)?;
    readings.sort_by_key(|reading| reading.rsplit(' ').next().map(str::to_owned));
    bad.first().cloned().map_or_else(
        || Ok(readings.iter().map(|reading| reading.split(' ').nth(2).unwrap().into()).collect()),
        Err,
    )
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, String>, words: &[&str]) {
    let error = result.unwrap_err();
    assert!(words.iter().all(|word| error.contains(word)), "{error:?} lacks one of {words:?}");
}

#[test]
fn every_way_of_saving_one_table_gives_the_same_readings() {
    let files = [
        "time,device,t,on\n2027-03-29T14:05:00Z,a,1021.5,true\n2027-03-30T00:00:07Z,b,-3,\n",
        "\u{feff}Time , DEVICE , t , on\r\n 2027-03-29 14:05 , a , 1021.5 , TRUE\r\n\r\n,,,\r\n2027-03-30 00:00:07,b,-3,N/A",
        "timestamp\tdevice id\tt\ton\r1806329100\ta\t1021.5\tTrue\r1806364807000\tb\t-3\t\r",
        "sep=;\nZeit;Device;t;on;;\n29.03.2027 14:05;a;1.021,5;true;;\n30.03.2027 00:00:07;b;-3;;;\n",
        "Boiler room, north wing\nDate:,2027-04-01,,,\n\nDate,Time,device,t,on\n3/29/27,2:05 PM,a,\"1,021.5\",true\n3/30/27,12:00:07 AM,b,-3,\n",
        "\"\",\"device\",\"t\",\"on\",\"ts\"\n\"0\",\"a\",\"1021.5\",\"true\",\"Mon, 29 Mar 2027 16:05:00 +0200\"\n\"1\",\"b\",\"-3\",\"\",\"March 30th, 2027 at 00:00:07 UTC\"\n",
        "Date,Time,device,t,on\n20270329,14:05,a,1021.5,true\n20270330,00:00:07,b,-3,\n",
        "date,time,device,t,on\n2027-03-29 00:00:00,14:05:00,a,1021.5,true\n2027-03-30 00:00:00,00:00:07,b,-3,\n",
        "# made by hand\ntime|device|t|on\n20270329T140500Z|a|1021.5|true\n# moved\ntime|device|t|on\n20270330000007|b|-3|\n",
        "time,device,metric,value,unit\n2027-03-29T14:05:00Z,a,t,1021.5,hPa\n2027-03-29T14:05:00Z,a,on,true,\n2027-03-30T00:00:07Z,b,t,-3,hPa\n",
        "time,device,sensor,value\n2027-03-29T14:05:00Z,a,t,1021.5\n2027-03-29T14:05:00Z,a,on,true\n2027-03-30T00:00:07Z,b,t,-3\n",
        "{\"ts\":1806329100,\"device\":\"a\",\"t\":1021.5,\"on\":true}\n\n{\"t\":-3,\"on\":null,\"device\":\"b\",\"ts\":\"2027-03-30T00:00:07Z\"}",
        "{\"time\":1806329100,\"device\":\"a\",\"t\":1021.5,\"on\":true}\r\n{\"device\":\"b\",\"metric\":\"t\",\"time\":1806364807,\"value\":-3}\r\n",
    ];
    for file in files {
        let read = read_with(file, &Options::default()).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        assert_eq!((read.readings, read.bad), (CLEAN.map(Into::into).into(), vec![]), "{file:?}");
    }
}

#[test]
fn flags_name_what_the_file_does_not() {
    let names = |names: &str| names.split(',').map(Into::into).collect();
    let headless = "a\t29/03/2027 14h05m00\t1021.5\ttrue\t7\nb\t30/03/2027 00h00m07\t-3\t\t8\n";
    assert_refused(read_with(headless, &Options::default()), &["no header", "--columns"]);
    let options = Options {
        columns: names("unit,when,t,on,row"),
        device_column: Some("UNIT".into()),
        time_columns: names("when"),
        ignored_columns: names("row"),
        time_format: Some("%d/%m/%Y %Hh%Mm%S".parse().unwrap()),
        ..Options::default()
    };
    assert_eq!(read_with(headless, &options).unwrap().readings, CLEAN);

    let one = "timestamp,value,id\n1806329100,5,007\n";
    assert_refused(read_with(one, &Options::default()), &["--device NAME"]);
    let renamed = Options { metric: Some("t".parse().unwrap()), ..of_device() };
    assert_refused(read_with(one, &renamed), &["--value-column"]);
    assert_eq!(
        read_with(one, &Options { value_column: Some("value".into()), ..renamed }).unwrap().readings,
        ["d t 2027-03-29T14:05:00Z Int(5)"]
    );
    assert_eq!(
        read_with(one, &Options { text_columns: names("id"), ..of_device() }).unwrap().readings[0],
        "d id 2027-03-29T14:05:00Z Text(\"007\")"
    );
    assert_refused(read_with("time,device,t\n1806329100,a,1\n", &of_device()), &["leave out --device"]);
    assert_refused(read_with("time,t,t\n1806329100,1,2\n", &of_device()), &["two columns", "\"t\""]);
    assert_refused(read_with(b"time,\xb0C\n1806329100,1\n", &of_device()), &["header", "--encoding"]);
    assert_refused(read_with("time,t\n1806329100,\"1,234\"\n", &of_device()), &["line 2", "--decimal"]);
    assert_refused(read_with("[{\"time\": 1}]", &of_device()), &["one object a line"]);
}

#[test]
fn an_address_is_no_number_and_says_nothing_of_other_columns() {
    let readings = read("time,device,ip,volts\n1806329100,a,192.168.178.101,3.301\n").readings;
    assert!(
        readings[0].ends_with("Text(\"192.168.178.101\")") && readings[1].ends_with("Float(3.301)"),
        "{readings:?}"
    );
}

#[test]
fn the_order_of_day_and_month_is_never_guessed() {
    let (plain, with) =
        (of_device(), |format: &str| Options { time_format: Some(format.parse().unwrap()), ..of_device() });
    assert_refused(times(&["01/02/2027"], &plain), &["\"01/02/2027\" on line 2", "--time-format day-first"]);
    assert_refused(times(&["13/02/2027", "02/14/2027"], &plain), &["line 2", "line 3", "--time-format"]);
    assert_eq!(times(&["01/02/2027"], &with("month-first")).unwrap(), ["2027-01-02T00:00:00Z"]);
    assert_eq!(times(&["01.02.2027", "13.02.2027"], &plain).unwrap()[0], "2027-02-01T00:00:00Z");
    assert_eq!(times(&["02/02/2027"], &plain).unwrap(), ["2027-02-02T00:00:00Z"]);
    for unsure in ["12.5", "46475.5", "1.80633E+12", "27-03-29", "2027-03-29 14:05 CET"] {
        assert_refused(times(&[unsure], &plain), &[unsure, "--time-format"]);
    }
    assert_eq!(times(&["46475.5"], &with("excel")).unwrap(), ["2027-03-29T12:00:00Z"]);
    assert_eq!(times(&["12.5"], &with("unix-s")).unwrap(), ["1970-01-01T00:00:12.5Z"]);

    // The one date that settles it lies far past the sample, where a pipe cannot be searched.
    let late = format!("time,n\n{}02/13/2027,1\n", "02/01/2027 10:00:00,1\n".repeat(80_000));
    assert_eq!(read_with(&late, &plain).unwrap().readings[0], "d n 2027-02-01T10:00:00Z Int(1)");
    let piped = File::open(late.as_bytes(), || None::<io::Result<&[u8]>>, &plain);
    assert_refused(piped.map(drop).map_err(|error| error.to_string()), &["the first rows", "--time-format"]);
}

#[test]
fn an_hour_that_comes_twice_goes_by_the_order_of_the_rows() {
    let berlin = Options { zone: Some("europe/berlin".parse().unwrap()), ..of_device() };
    let mut local =
        ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"].map(|clock| format!("2026-10-25 {clock}"));
    let mut utc = ["24T23:30", "25T00:00", "25T00:30", "25T01:00", "25T01:30", "25T02:00"]
        .map(|time| format!("2026-10-{time}:00Z"));
    for _ in ["oldest first", "newest first"] {
        assert_eq!(times(&local.each_ref().map(String::as_str), &berlin).unwrap(), utc);
        local.reverse();
        utc.reverse();
    }
    let repeated = ["2026-10-25 01:59", "2026-10-25 02:00", "2026-10-25 02:00", "2026-10-25 02:01"];
    assert_eq!(
        times(&repeated, &berlin).unwrap(),
        ["2026-10-24T23:59:00Z", "2026-10-25T00:00:00Z", "2026-10-25T00:01:00Z"]
    );
    assert_refused(times(&["2026-10-25 02:30"], &berlin), &["2: ", "twice"]);
    assert_refused(times(&["2026-03-29 02:30"], &berlin), &["2: ", "skipped"]);
}

#[test]
fn a_bad_row_is_named_by_line_and_costs_no_other() {
    let rows: [&[u8]; 11] = [
        b"time,device,t,note",
        b"1806329100,a,1,\"two\r\nlines\"",
        b"1806329101,a,2,\"not closed",
        b"1806329102,a,3,",
        b"1806329103,a,4",
        b",a,5,",
        b"2027-02-30,a,6,",
        b"1806329106,,7,",
        b"1806329107,a,1e999,",
        b"1806329108,a,9,\xe9",
        b"1806329109,a,10,",
    ];
    let Read { readings, bad, summary } = read(rows.join(&b"\r\n"[..]));
    let causes = [
        "4: a quote",
        "6: it has 3 cells",
        "7: it has no time",
        "8: the time",
        "9: the device",
        "10: \"t\"",
        "11: it is not UTF-8",
    ];
    assert!(
        bad.len() == causes.len() && bad.iter().zip(causes).all(|(bad, cause)| bad.starts_with(cause)),
        "{bad:#?}"
    );
    assert_eq!(
        Vec::from_iter(readings.iter().map(|reading| reading.rsplit("Z ").next().unwrap())),
        ["Text(\"two\\r\\nlines\")", "Int(1)", "Int(3)", "Int(10)"]
    );
    assert_eq!((summary.rows, summary.bad_rows), (3, 7));

    let Read { readings, bad, .. } =
        read("time,device,t\n1806329100,a,\"x\n1806329101,a,5\n1806329102,a,\"y\n");
    assert_eq!(
        (readings.len(), bad),
        (1, vec!["2: a quote is not closed".into(), "4: a quote is not closed".into()])
    );

    let long = "x".repeat(5 << 20);
    let Read { readings, bad, .. } = read(format!(
        "{{\"ts\":1806329100,\"device\":7,\"a\":{{\"b\":[\"1\"]}}}}\n[1]\n{{\"ts\":\n{long}\n{{\"device\":7,\"a\":2}}\n"
    ));
    assert_eq!(readings, ["7 a.b.0 2027-03-29T14:05:00Z Text(\"1\")"]);
    assert_eq!(
        Vec::from_iter(bad.iter().map(|bad| &bad[..12])),
        ["2: it is no ", "3: it is not", "4: it is lon", "5: it has no"]
    );
}

#[test]
fn repeats_are_counted_across_batches_and_the_later_row_comes_later() {
    let rows: String = (0..260_000)
        .chain([5, 259_999])
        .zip(0..)
        .map(|(second, row)| format!("{},{row}\n", 1_800_000_000 + second))
        .collect();
    let Read { readings, summary, .. } = read_with(format!("time,n\n{rows}"), &of_device()).unwrap();
    assert_eq!((summary.readings, summary.repeated, summary.notes.len()), (260_002, 2, 0));
    assert_eq!(readings[250_000], "d n 2027-01-15T08:00:05Z Int(260000)");
    assert!(readings.last().unwrap().ends_with("Int(260001)"));
}

#[test]
fn what_export_writes_is_read_back_bit_for_bit() {
    let pieces = [
        "", " ", "=", "'", "\"", ",", ";", "\t", "\r", "\n", "-", "20", "true", "null", "é", "# ",
        "\u{feff}", "\0",
    ];
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let text = |rng: &mut fastrand::Rng| {
            String::from_iter((0..rng.usize(..5)).map(|_| pieces[rng.usize(..pieces.len())]))
        };
        let [device, metric] =
            [(); 2].map(|()| text(&mut rng).replace(char::is_control, "") + [" ", "x"][rng.usize(..2)]);
        let (mut rows, mut expected) = (csv::Rows::default(), Vec::new());
        rows.bytes.extend(csv::HEADER.bytes());
        for place in 0..8 {
            let float = Some(f64::from_bits(rng.u64(..))).filter(|float| float.is_finite()).unwrap_or(-0.0);
            let values = [
                Value::Text(text(&mut rng).as_str().into()),
                Value::Float(float),
                Value::Float(20.0),
                Value::Int(rng.i64(..)),
                Value::Bool(rng.bool()),
            ];
            let (time, value) = (
                Timestamp::from_micros(place * 999_999_999_999_999 - 1),
                &values[rng.usize(..8).saturating_sub(3)],
            );
            rows.push(time, &csv::Names::new(&device, &metric), value);
            expected.push(format!("{device} {metric} {} {:?}", Rfc3339(time), value.map_text(AsRef::as_ref)));
        }
        assert_eq!(read(&rows.bytes).readings, expected, "seed {seed}");
    }
}
