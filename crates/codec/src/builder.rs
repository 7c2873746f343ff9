//! Grouping cells by device and metric.

use std::borrow::Borrow;
use std::hash::Hash;
use std::str::FromStr;

use foldhash::HashMap;
use longhaul_core::{Cell, DeviceId, Held, MetricName, NameError};

use crate::readings::{CellList, DeviceReadings, Readings, Series, row_of};

/// Looking through this many of a device's series is quicker than hashing.
const SEARCHED_SERIES: usize = 12;

/// Collects cells in any order.
#[derive(Default)]
pub struct ReadingsBuilder {
    devices: Names<DeviceId>,
    metrics: Names<MetricName>,
    /// By device.
    series: Vec<Vec<(MetricKey, CellList)>>,
    /// Where a device has each series past its first few.
    places: HashMap<(DeviceKey, MetricKey), usize>,
    series_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceKey(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MetricKey(u32);

impl ReadingsBuilder {
    pub fn device(&mut self, name: &str) -> Result<DeviceKey, NameError> {
        self.devices.intern(name).map(DeviceKey)
    }

    pub fn metric(&mut self, name: &str) -> Result<MetricKey, NameError> {
        self.metrics.intern(name).map(MetricKey)
    }

    #[inline]
    pub fn push(&mut self, device: DeviceKey, metric: MetricKey, cell: Cell) {
        self.cells_of(device, metric).push(cell);
    }

    /// Makes `cell` its series' only one, unless that has a later time or stamp.
    #[inline]
    pub fn keep_newest(&mut self, device: DeviceKey, metric: MetricKey, cell: Cell) {
        let cells = self.cells_of(device, metric);
        match cells.last_mut() {
            None => cells.push(cell),
            Some(held) if (held.time, held.stamp) <= (cell.time, cell.stamp) => *held = cell,
            Some(_) => {}
        }
    }

    /// As [`Self::keep_newest`], for the last cell of each series.
    pub fn keep_newest_of(&mut self, readings: &Readings) {
        for DeviceReadings { device, series } in &readings.devices {
            for Series { metric, cells } in series {
                let (device, metric) = self.keys(device.clone(), metric.clone());
                cells.last().into_iter().for_each(|cell| self.keep_newest(device, metric, cell.clone()));
            }
        }
    }

    pub(crate) fn keys(&mut self, device: DeviceId, metric: MetricName) -> (DeviceKey, MetricKey) {
        (DeviceKey(self.devices.intern_checked(device)), MetricKey(self.metrics.intern_checked(metric)))
    }

    pub fn series_count(&self) -> usize {
        self.series_count
    }

    /// Of devices or of metrics, whichever has more, with readings or without.
    pub fn name_count(&self) -> usize {
        self.devices.names.len().max(self.metrics.names.len())
    }

    /// Adds readings that are grouped already.
    pub fn extend(&mut self, readings: Readings) {
        for DeviceReadings { device, series } in readings.devices {
            let device = DeviceKey(self.devices.intern_checked(device));
            for Series { metric, cells } in series {
                let metric = MetricKey(self.metrics.intern_checked(metric));
                match self.cells_of(device, metric) {
                    held if held.is_empty() => *held = cells,
                    held => held.extend(cells),
                }
            }
        }
    }

    pub fn finish(self) -> Readings {
        let metrics = self.metrics.names;
        let (mut in_order, mut ranks) = (Vec::from_iter(0..metrics.len()), vec![0; metrics.len()]);
        in_order.sort_unstable_by_key(|&key| &metrics[key]);
        in_order.into_iter().enumerate().for_each(|(rank, key)| ranks[key] = rank);
        let finished = |(key, mut cells): (MetricKey, CellList)| {
            if !cells.is_sorted_by_key(row_of) {
                cells.sort_by_key(row_of);
            }
            Series { metric: metrics[key.0 as usize].clone(), cells }
        };
        let named = self.devices.names.into_iter().zip(self.series).filter(|(_, series)| !series.is_empty());
        // Sorted first, so that the series lie in memory in the order in which every later pass reads them.
        let mut named = Vec::from_iter(named);
        named.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let devices = Vec::from_iter(named.into_iter().map(|(device, mut series)| {
            series.sort_unstable_by_key(|(key, _)| ranks[key.0 as usize]);
            DeviceReadings { device, series: series.into_iter().map(finished).collect() }
        }));
        Readings { devices }
    }

    #[inline]
    fn cells_of(&mut self, device: DeviceKey, metric: MetricKey) -> &mut CellList {
        if self.series.len() <= device.0 as usize {
            self.series.resize_with(device.0 as usize + 1, Vec::new);
        }
        let (usual_count, series) =
            (self.metrics.names.len().min(SEARCHED_SERIES), &mut self.series[device.0 as usize]);
        let place = match series.iter().take(SEARCHED_SERIES).position(|(held, _)| *held == metric) {
            Some(place) => place,
            None if series.len() < SEARCHED_SERIES => series.len(),
            None => *self.places.entry((device, metric)).or_insert(series.len()),
        };
        if place == series.len() {
            if place == 0 {
                series.reserve_exact(usual_count);
            }
            series.push((metric, CellList::new()));
            self.series_count += 1;
        }
        &mut series[place].1
    }
}

struct Names<N> {
    names: Vec<N>,
    keys: HashMap<N, u32>,
}

impl<N> Default for Names<N> {
    fn default() -> Self {
        Self { names: Vec::new(), keys: HashMap::default() }
    }
}

impl<N: FromStr<Err = NameError> + Borrow<str> + Clone + Eq + Hash> Names<N> {
    fn intern(&mut self, name: &str) -> Result<u32, NameError> {
        match self.keys.get(name) {
            Some(&key) => Ok(key),
            None => Ok(self.intern_checked(name.parse()?)),
        }
    }

    fn intern_checked(&mut self, name: N) -> u32 {
        *self.keys.entry(name).or_insert_with_key(|name| {
            self.names.push(name.clone());
            self.names.len() as u32 - 1
        })
    }
}

impl FromIterator<Held> for Readings {
    fn from_iter<I: IntoIterator<Item = Held>>(cells: I) -> Self {
        let mut builder = ReadingsBuilder::default();
        for Held { device, metric, cell } in cells {
            let (device, metric) = builder.keys(device, metric);
            builder.push(device, metric, cell);
        }
        builder.finish()
    }
}
