//! `longhaul export`. Each range of tokens has a thread that fetches its pages, a few ahead of the writer.

mod csv;
mod days;
mod parquet;

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use longhaul_codec::{Block, Readings};
use longhaul_console::{Server, put_bytes, say};
use serde_json::json;

use crate::client;
use crate::selection::{Params, Series, Times, given};
use crate::transfer::{counted, each_page, spinner};

const PAGE_READINGS: usize = 50_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A new file for CSV, or a new or empty directory for Parquet [default: standard output]
    #[arg(value_name = "PATH")]
    path: Option<PathBuf>,
    /// The same as PATH
    #[arg(long, short, value_name = "PATH", conflicts_with = "path")]
    output: Option<PathBuf>,
    /// [default: parquet for a directory, a PATH that ends with / or .parquet, and otherwise csv]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    series: Series,
    #[command(flatten)]
    times: Times,
    /// The number of token ranges that are read at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=64))]
    parallel: u16,
    #[command(flatten)]
    client: client::Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    Parquet,
}

/// One range's pages, in order of device and time.
type Pages = Receiver<Result<Readings>>;

pub(crate) fn run(args: &Args) -> Result<()> {
    let path = args.path.as_deref().or(args.output.as_deref()).filter(|path| path.as_os_str() != "-");
    let is_for_parquet = |path: &Path| {
        path.is_dir() || [".parquet", "/"].iter().any(|end| path.to_string_lossy().ends_with(end))
    };
    let format =
        args.format.unwrap_or(if path.is_some_and(is_for_parquet) { Format::Parquet } else { Format::Csv });
    let (server, params) = (args.client.node()?, [args.series.params(&[]), args.times.params()?].concat());
    // A wrong address, token or flag shows at once, and is not waited out.
    server.get("/v1/readings", &[params.clone(), vec![("limit", "1".into())]].concat())?;
    let progress = spinner()?;

    let files = std::thread::scope(|scope| {
        let ranges = Vec::from_iter((1..=args.parallel).map(|number| {
            let ((sender, pages), server, progress) = (sync_channel(1), &server, &progress);
            let params = [params.clone(), vec![("part", format!("{number}/{}", args.parallel))]].concat();
            scope.spawn(move || {
                fetch(server, params, &sender, progress).or_else(|error| sender.send(Err(error)))
            });
            pages
        }));
        match (format, path) {
            (Format::Csv, None) => csv::write(ranges, put_bytes).map(|()| 0),
            (Format::Csv, Some(path)) => {
                to_new_file(path, |file| csv::write(ranges, |bytes| Ok(file.write_all(bytes)?))).map(|()| 1)
            }
            (Format::Parquet, path) => {
                days::write(ranges, path.context("Parquet is one file a day: name a directory")?, &progress)
            }
        }
    });
    progress.finish_and_clear();
    let (files, readings) = (files?, progress.position());
    let untimed = given([("untimed", Some("true".into())), ("limit", Some("1".into()))]);
    let has_untimed = args.times.params()?.is_empty()
        && server.get("/v1/readings", &[params, untimed].concat())?["readings"][0].is_object();
    if has_untimed {
        eprintln!("Readings that have no time are left out. `longhaul query --untimed` shows them.");
    }
    match path {
        Some(_) if args.client.json => say(json!({"readings": readings, "files": files})),
        Some(path) => say(format_args!(
            "Wrote {} to {}, in {}.",
            counted(readings, "reading"),
            path.display(),
            counted(files, "file")
        )),
        None => Ok(()),
    }
}

fn fetch(
    server: &Server,
    mut params: Params,
    pages: &SyncSender<Result<Readings>>,
    progress: &ProgressBar,
) -> Result<()> {
    params.extend([("format", "block".into()), ("limit", PAGE_READINGS.to_string())]);
    each_page(server, "/v1/readings", &params, progress, |_, body| {
        let readings = Block::decode(body.into())?.into_readings();
        progress.inc(readings.count() as u64);
        Ok(pages.send(Ok(readings)).is_ok())
    })
}

/// The file gets its name once it is whole, and never another file's.
fn to_new_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let cannot = || format!("cannot write {}", path.display());
    if let Ok(found) = std::fs::metadata(path) {
        ensure!(!found.is_file(), "{} exists already: remove it, or name another file", path.display());
        return write(&mut std::fs::File::create(path).with_context(cannot)?);
    }
    let (mut unfinished, dir) =
        (tempfile::Builder::new(), path.parent().filter(|dir| !dir.as_os_str().is_empty()));
    unfinished
        .prefix(path.file_name().unwrap_or_default())
        .suffix(".partial")
        .permissions(Permissions::from_mode(0o666));
    let mut file = unfinished.tempfile_in(dir.unwrap_or(Path::new("."))).with_context(cannot)?;
    write(file.as_file_mut())?;
    file.as_file().sync_all().with_context(cannot)?;
    file.persist_noclobber(path).map(drop).with_context(cannot)
}
