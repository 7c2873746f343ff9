//! Parquet by day. Readings come by device, so they are first sorted into one spill file a day, as compressed
//! blocks. Memory then depends on neither their number nor that of the days.
//!
//! ```text
//! DIR/day=2027-01-02/part-0001.parquet
//! spill file   for each block: its length (u32 LE) | the block
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use longhaul_codec::{Block, DeviceReadings, Readings, Series};
use longhaul_core::{Bucket, BucketWidth};
use longhaul_formats::Rfc3339;

use super::Pages;
use super::parquet::Files;
use crate::transfer::in_parallel;

const MOST_WRITERS: usize = 4;

/// Returns the number of files. They get their places once all are whole.
pub(super) fn write(ranges: Vec<Pages>, dir: &Path, progress: &ProgressBar) -> Result<u64> {
    let cannot = || format!("cannot write to {}", dir.display());
    let is_empty =
        fs::create_dir_all(dir).and_then(|()| fs::read_dir(dir)).with_context(cannot)?.next().is_none();
    ensure!(
        is_empty,
        "{} is not empty, and two exports in it would count readings twice: empty it, or name another directory",
        dir.display()
    );
    // Spark passes over what begins with an underscore.
    let work = tempfile::Builder::new().prefix("_partial").tempdir_in(dir).with_context(cannot)?;
    let spills = Mutex::new(BTreeMap::new());
    in_parallel(ranges.into_iter(), |pages| {
        // One range's failure ends the others.
        let mut wanted = pages.into_iter().take_while(|_| !progress.is_finished());
        wanted
            .try_for_each(|page| spill(page?, work.path(), &spills))
            .inspect_err(|_| progress.finish_and_clear())
    })?;

    progress.set_position(0);
    let spills = spills.into_inner().expect("no thread has panicked");
    let (days, writers) =
        (Vec::from_iter(spills.values()), std::thread::available_parallelism()?.get().min(MOST_WRITERS));
    let shares = (0..writers).map(|first| days.iter().skip(first).step_by(writers));
    let counts = in_parallel(shares, |days| days.map(|spill| convert(spill, progress)).sum::<Result<u64>>())
        .with_context(cannot)?;
    for day in days.into_iter().map(|spill| spill.with_extension("")) {
        fs::rename(&day, dir.join(day.file_name().unwrap_or_default())).with_context(cannot)?;
    }
    Ok(counts.into_iter().sum())
}

fn spill(page: Readings, dir: &Path, spills: &Mutex<BTreeMap<Bucket, PathBuf>>) -> Result<()> {
    let (one_day, mut by_day) = (BucketWidth::default(), BTreeMap::<Bucket, Readings>::new());
    for DeviceReadings { device, series } in &page.devices {
        for Series { metric, cells } in series {
            for (day, cells) in Series::by_bucket(cells, one_day) {
                let (devices, series) = (
                    &mut by_day.entry(day).or_default().devices,
                    Series { metric: metric.clone(), cells: cells.into() },
                );
                match devices.last_mut().filter(|last| last.device == *device) {
                    Some(last) => last.series.push(series),
                    None => devices.push(DeviceReadings { device: device.clone(), series: vec![series] }),
                }
            }
        }
    }
    for (day, readings) in by_day {
        let block = Block::encode_quickly(readings);
        let mut spills = spills.lock().expect("no thread has panicked");
        let path = spills.entry(day).or_insert_with(|| {
            dir.join(format!("day={}.spill", &Rfc3339(day.start(one_day)).to_string()[..10]))
        });
        let record = [&(block.bytes().len() as u32).to_le_bytes()[..], block.bytes()].concat();
        File::options()
            .create(true)
            .append(true)
            .open(&path)
            .and_then(|mut file| file.write_all(&record))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn convert(spill: &Path, progress: &ProgressBar) -> Result<u64> {
    let (mut blocks, mut files) =
        (BufReader::new(File::open(spill)?), Files::in_new_dir(spill.with_extension(""))?);
    while !blocks.fill_buf()?.is_empty() {
        let mut len = [0; 4];
        blocks.read_exact(&mut len)?;
        let mut block = vec![0; u32::from_le_bytes(len) as usize];
        blocks.read_exact(&mut block)?;
        let readings = Block::decode(block.into())?.into_readings();
        progress.inc(readings.count() as u64);
        files.add(readings)?;
    }
    fs::remove_file(spill)?;
    files.finish()
}
