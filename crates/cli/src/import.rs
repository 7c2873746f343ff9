//! `longhaul import`. One thread reads, one compresses, and one sends a batch at a time, so that later rows win.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Context, Result, bail};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressStyle};
use longhaul_codec::{BLOCK_MEDIA_TYPE, Block, Readings};
use longhaul_console::{Server, say};
use longhaul_core::{DeviceId, MetricName, Ttl};
use longhaul_formats::Zone;
use longhaul_formats::file::{self, BadRow, DecimalMark, Options, Summary, TimeFormat};
use serde_json::json;

use crate::client;
use crate::selection::{Params, Target, given};
use crate::transfer::{counted, joined, patiently};

/// With `--json`, the rest are counted, and named on standard error alone.
const LISTED_BAD_ROWS: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// CSV or JSON Lines, with a column for each metric or one reading a row; `-` is standard input
    file: PathBuf,
    /// The device that all rows are of
    #[arg(long, value_name = "NAME", conflicts_with = "device_column")]
    device: Option<DeviceId>,
    /// The column that names the device [default: device]
    #[arg(long, value_name = "COLUMN")]
    device_column: Option<String>,
    /// The column of times, or those of dates and of times of day, as in Date,Time
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    time_column: Vec<String>,
    /// day-first, month-first, unix-s, unix-ms, unix-us, unix-ns, excel, or a pattern such as '%d.%m.%Y %H:%M'
    #[arg(long, value_name = "FORMAT")]
    time_format: Option<TimeFormat>,
    /// The zone of times that name none, such as Europe/Berlin [default: UTC]
    #[arg(long, allow_hyphen_values = true)]
    zone: Option<Zone>,
    /// The names of all columns, for a file with no header or in place of it
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    columns: Vec<String>,
    /// The metric's name, for a file with one column of values
    #[arg(long, value_name = "NAME", conflicts_with = "metric_column")]
    metric: Option<MetricName>,
    /// With one reading a row, the column that names its metric [default: metric]
    #[arg(long, value_name = "COLUMN")]
    metric_column: Option<String>,
    /// The one column of values [default: value]
    #[arg(long, value_name = "COLUMN")]
    value_column: Option<String>,
    /// Columns to leave out
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Columns to store as text, even where they look like numbers
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    text: Vec<String>,
    /// What separates cells [default: comma, semicolon, tab or |, as found]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// point or comma [default: as found]
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// Such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_parser = |name: &str| Encoding::for_label_no_replacement(name.as_bytes()).ok_or("no such encoding"))]
    encoding: Option<&'static Encoding>,
    /// How long readings live, from their own time [default: the keyspace's]
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Ttl>,
    /// Read the file and report, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    client: client::Args,
}

/// What the cluster has said of the readings.
#[derive(Default)]
struct Stored {
    expired: u64,
    ahead: u64,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (name, is_stdin) = (args.file.display(), args.file.as_os_str() == "-");
    let open = || {
        if is_stdin {
            Ok(Box::new(io::stdin()) as Box<dyn Read>)
        } else {
            File::open(&args.file).map(|file| Box::new(file) as _)
        }
    };
    let size = std::fs::metadata(&args.file)
        .ok()
        .filter(|found| found.is_file() && !is_stdin)
        .map(|found| found.len());
    let template =
        if size.is_some() { "{bar:40} {bytes} of {total_bytes}, {eta} left" } else { "{spinner} {bytes}" };
    let progress = size
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(ProgressStyle::with_template(template)?);
    let decoded = |reader| {
        DecodeReaderBytesBuilder::new()
            .encoding(args.encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(true)
            .build(reader)
    };
    let reader =
        decoded(Box::new(progress.wrap_read(open().with_context(|| format!("cannot read {name}"))?))
            as Box<dyn Read>);
    let again = || size.map(|_| open().map(decoded));
    let mut file = file::File::open(reader, again, &args.options())
        .with_context(|| format!("nothing of {name} is stored"))?;

    let params = [args.target.params(), given([("ttl", args.ttl.map(|ttl| ttl.to_string()))])].concat();
    let server = if args.dry_run { None } else { Some(args.client.node()?) };
    // A wrong address, token or keyspace shows at once, and is not waited out.
    server.iter().try_for_each(|server| {
        server.post("/v1/readings", &params, "application/json", br#"{"readings":[]}"#).map(drop)
    })?;
    let mut bad_rows = Vec::new();
    let mut report = |bad: BadRow| {
        progress.suspend(|| eprintln!("line {}: {}", bad.line, bad.problem));
        bad_rows.extend((bad_rows.len() < LISTED_BAD_ROWS).then_some(bad));
    };
    let stored = std::thread::scope(|scope| {
        let ((to_encode, read), (to_send, encoded)) = (sync_channel::<Readings>(1), sync_channel(1));
        scope.spawn(move || {
            read.into_iter()
                .flat_map(Readings::into_pieces)
                .try_for_each(|piece| to_send.send(Block::encode_quickly(piece).bytes().clone()))
        });
        let sender = scope.spawn(|| send(server.as_ref(), &params, encoded, &progress));
        while let Some(batch) = file.next_batch(&mut report)?
            && to_encode.send(batch).is_ok()
        {}
        drop(to_encode);
        joined(sender)
    });
    progress.finish_and_clear();
    let stored =
        stored.with_context(|| format!("{name} is stored only in part. Importing it again is harmless"))?;
    show(args, file.finish(), &stored, &bad_rows)
}

fn send(
    server: Option<&Server>,
    params: &Params,
    blocks: Receiver<bytes::Bytes>,
    progress: &ProgressBar,
) -> Result<Stored> {
    let mut stored = Stored::default();
    for (server, block) in blocks.into_iter().filter_map(|block| Some((server?, block))) {
        let answer = patiently(progress, || server.post("/v1/readings", params, BLOCK_MEDIA_TYPE, &block))?;
        stored.expired += answer["expired"].as_u64().unwrap_or_default();
        stored.ahead += answer["ahead"].as_u64().unwrap_or_default();
    }
    Ok(stored)
}

fn show(
    args: &Args,
    summary: Summary,
    Stored { expired, ahead }: &Stored,
    bad_rows: &[BadRow],
) -> Result<()> {
    let Summary { rows, readings, devices, repeated, .. } = summary;
    if args.client.json {
        let mut all = json!(summary);
        (all["expired"], all["ahead"], all["bad"]) = (json!(expired), json!(ahead), json!(bad_rows));
        say(all)?;
    } else {
        let (verb, of) =
            (if args.dry_run { "Would store" } else { "Stored" }, counted(devices as u64, "device"));
        say(format_args!(
            "{verb} {} of {of}, from {}.",
            counted(readings - repeated, "reading"),
            counted(rows, "row")
        ))?;
        let remarks = [
            (repeated, "had the device, metric and time of an earlier row. The later row won"),
            (*expired, "had outlived the TTL, and will not show. To keep such ones, give --ttl forever"),
            (*ahead, "lay more than 10 minutes ahead, and will never be latest. Is the zone right?"),
        ];
        for (count, remark) in remarks.into_iter().filter(|(count, _)| *count > 0) {
            say(format_args!(
                "{} {remark}{}",
                counted(count, "reading"),
                if remark.ends_with('?') { "" } else { "." }
            ))?;
        }
        summary.notes.iter().try_for_each(say)?;
    }
    if summary.bad_rows > 0 {
        bail!("left out {}, named above by line", counted(summary.bad_rows, "bad row"));
    }
    Ok(())
}

impl Args {
    fn options(&self) -> Options {
        Options {
            device: self.device.clone(),
            device_column: self.device_column.clone(),
            time_columns: self.time_column.clone(),
            metric: self.metric.clone(),
            metric_column: self.metric_column.clone(),
            value_column: self.value_column.clone(),
            columns: self.columns.clone(),
            ignored_columns: self.ignore.clone(),
            text_columns: self.text.clone(),
            time_format: self.time_format.clone(),
            zone: self.zone.clone(),
            delimiter: self.delimiter,
            decimal_mark: self.decimal,
        }
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("give one character, or `tab`"),
    }
}
