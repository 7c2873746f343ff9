//! One CSV file in order of device, time and metric, whatever the number of ranges.

use anyhow::Result;
use longhaul_formats::csv::{HEADER, Rows};

use super::Pages;

const WRITE_BYTES: usize = 256 << 10;

pub(super) fn write(ranges: Vec<Pages>, mut put: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let devices_of = |pages: Pages| {
        let each = |page: Result<longhaul_codec::Readings>| {
            page.map_or_else(|error| vec![Err(error)], |page| page.devices.into_iter().map(Ok).collect())
        };
        pages.into_iter().flat_map(each).peekable()
    };
    let (mut ranges, mut rows) = (Vec::from_iter(ranges.into_iter().map(devices_of)), Rows::default());
    rows.bytes.extend_from_slice(HEADER.as_bytes());
    loop {
        // A failure has no name, and so comes first.
        let heads = ranges.iter_mut().enumerate().filter_map(|(index, range)| {
            Some((range.peek()?.as_ref().ok().map(|held| held.device.clone()), index))
        });
        let Some(next) = heads.min().and_then(|(_, index)| ranges[index].next()) else {
            return put(&rows.bytes);
        };
        rows.push_all(&next?);
        if rows.bytes.len() >= WRITE_BYTES {
            put(&rows.bytes)?;
            rows.bytes.clear();
        }
    }
}
