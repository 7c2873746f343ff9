//! The Parquet files of one day.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use longhaul_codec::{DeviceReadings, Readings};
use longhaul_core::{Text, Value};
use parquet::basic::{Compression, Encoding};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

/// `value` holds every number, so that SQL needs no other column for most questions. A double cannot hold every
/// integer, so those are in `int_value` too.
const SCHEMA: &str = "message reading {
    required int64 time (TIMESTAMP(MICROS, true));
    required binary device (STRING);
    required binary metric (STRING);
    optional double value;
    optional int64 int_value;
    optional boolean bool_value;
    optional binary text_value (STRING);
}";
const GROUP_BYTES: usize = 8 << 20;
/// A file's writer holds a summary of each group until the end.
const GROUPS_IN_A_FILE: usize = 32;
/// Columns are handed over in runs of this many, which stay in the cache.
const RUN_ROWS: usize = 4096;
const NAME_COPIES: usize = 256;

pub(super) struct Files {
    dir: PathBuf,
    count: u64,
    open: Option<SerializedFileWriter<File>>,
    group: Vec<DeviceReadings>,
    group_bytes: usize,
}

impl Files {
    pub(super) fn in_new_dir(dir: PathBuf) -> Result<Self> {
        fs::create_dir(&dir)?;
        Ok(Self { dir, count: 0, open: None, group: Vec::new(), group_bytes: 0 })
    }

    pub(super) fn add(&mut self, readings: Readings) -> Result<()> {
        self.group_bytes += readings.size();
        self.group.extend(readings.devices);
        if self.group_bytes >= GROUP_BYTES { self.write_group() } else { Ok(()) }
    }

    /// Returns their number.
    pub(super) fn finish(mut self) -> Result<u64> {
        if !self.group.is_empty() {
            self.write_group()?;
        }
        self.open.map_or(Ok(()), close)?;
        Ok(self.count)
    }

    fn write_group(&mut self) -> Result<()> {
        let mut file = self.open.take().map_or_else(|| self.create(), Ok)?;
        let (mut group, devices) = (file.next_row_group()?, std::mem::take(&mut self.group));
        let series =
            || devices.iter().flat_map(|held| held.series.iter().map(move |series| (&held.device, series)));
        let cells = || series().flat_map(|(_, series)| &series.cells);
        let text = |text: &Text| ByteArray::from(text.as_ref());
        column::<Int64Type>(&mut group, cells().map(|cell| Some(cell.time.micros())))?;
        names(&mut group, series().map(|(device, series)| (&**device, series.cells.len())))?;
        names(&mut group, series().map(|(_, series)| (&*series.metric, series.cells.len())))?;
        column::<DoubleType>(&mut group, cells().map(|cell| cell.value.as_float()))?;
        column::<Int64Type>(
            &mut group,
            cells().map(|cell| if let Value::Int(int) = cell.value { Some(int) } else { None }),
        )?;
        column::<BoolType>(
            &mut group,
            cells().map(|cell| if let Value::Bool(flag) = cell.value { Some(flag) } else { None }),
        )?;
        column::<ByteArrayType>(
            &mut group,
            cells().map(|cell| if let Value::Text(held) = &cell.value { Some(text(held)) } else { None }),
        )?;
        group.close()?;
        self.group_bytes = 0;
        if file.flushed_row_groups().len() == GROUPS_IN_A_FILE {
            return close(file);
        }
        self.open = Some(file);
        Ok(())
    }

    fn create(&mut self) -> Result<SerializedFileWriter<File>> {
        self.count += 1;
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_column_dictionary_enabled("value".into(), false)
            .set_column_dictionary_enabled("int_value".into(), false)
            .set_column_encoding("int_value".into(), Encoding::DELTA_BINARY_PACKED)
            .set_column_dictionary_enabled("time".into(), false)
            .set_column_encoding("time".into(), Encoding::DELTA_BINARY_PACKED);
        let file = File::create_new(self.dir.join(format!("part-{:04}.parquet", self.count)))?;
        Ok(SerializedFileWriter::new(
            file,
            Arc::new(parse_message_type(SCHEMA)?),
            Arc::new(properties.build()),
        )?)
    }
}

fn column<T: DataType>(
    group: &mut SerializedRowGroupWriter<'_, File>,
    mut rows: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let (mut column, mut values, mut levels) =
        (group.next_column()?.context("the schema has no more columns")?, Vec::new(), Vec::new());
    loop {
        for row in rows.by_ref().take(RUN_ROWS) {
            levels.push(i16::from(row.is_some()));
            values.extend(row);
        }
        if levels.is_empty() {
            return Ok(column.close()?);
        }
        let writer = column.typed::<T>();
        writer.write_batch(
            &values,
            (writer.get_descriptor().max_def_level() > 0).then_some(&levels),
            None,
        )?;
        values.clear();
        levels.clear();
    }
}

/// Each name with the number of its rows. A copy of one is costly, so a run of copies is used again and again.
fn names<'a>(
    group: &mut SerializedRowGroupWriter<'_, File>,
    runs: impl Iterator<Item = (&'a str, usize)>,
) -> Result<()> {
    let mut column = group.next_column()?.context("the schema has no more columns")?;
    for (name, rows) in runs {
        let copies = vec![ByteArray::from(name); rows.min(NAME_COPIES)];
        for done in (0..rows).step_by(NAME_COPIES) {
            column.typed::<ByteArrayType>().write_batch(
                &copies[..NAME_COPIES.min(rows - done)],
                None,
                None,
            )?;
        }
    }
    Ok(column.close()?)
}

fn close(file: SerializedFileWriter<File>) -> Result<()> {
    Ok(file.into_inner()?.sync_all()?)
}
