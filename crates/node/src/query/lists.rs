//! Devices and metrics, each with the time of its newest reading.

use std::collections::BTreeMap;

use longhaul_backend::Role;
use longhaul_core::{DeviceId, Devices, LatestQuery, MetricName, Metrics, Reading, Timestamp};
use longhaul_formats::Rfc3339;
use longhaul_http::{Params, Problem, cursor};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::devices::{DeviceList, name_after};
use super::{PAGE_PATIENCE, SEARCH_READINGS};
use crate::caller::{Caller, Target, problem};

const DEVICES_CURSOR: u8 = b'd';
const METRICS_CURSOR: u8 = b'm';
const DEVICES_AT_ONCE: usize = 1024;

/// By name: when it was last heard, and in how many series.
struct Heard<N>(BTreeMap<N, (Timestamp, u64)>);

pub(crate) async fn devices(caller: &Caller, mut params: Params) -> Result<Value, Problem> {
    let (target, prefix) =
        (caller.target(Role::Read, &mut params)?, params.optional("prefix")?.unwrap_or_default());
    let search = params.optional::<String>("search")?.unwrap_or_default().to_lowercase();
    let (limit, first) = (params.limit()?, params.cursor::<String>(DEVICES_CURSOR)?.unwrap_or_default());
    params.finish()?;
    let is_wanted = |device: &DeviceId| search.is_empty() || device.to_lowercase().contains(&search);
    let (mut list, mut heard) =
        (DeviceList::new(&target, &Devices::Prefix(prefix), &first), Heard(BTreeMap::new()));
    let (deadline, mut next) = (Instant::now() + PAGE_PATIENCE, None);
    while heard.0.len() <= limit
        && next.is_none()
        && let Some((devices, onward)) =
            list.take(DEVICES_AT_ONCE.min(limit + 1), is_wanted).await.map_err(problem)?
    {
        if !devices.is_empty() {
            target
                .each_latest(Devices::Named(devices.into_iter().collect()), |reading| {
                    heard.note(reading.device, reading.time)
                })
                .await?;
        }
        next = (Instant::now() >= deadline).then_some(onward);
    }
    let (devices, last) = heard.page(limit, "device", "metrics");
    Ok(
        json!({"devices": devices, "next": last.map(|last| name_after(&last)).or(next).map(|next| cursor(DEVICES_CURSOR, &next))}),
    )
}

pub(crate) async fn metrics(caller: &Caller, mut params: Params) -> Result<Value, Problem> {
    let (target, devices) = (caller.target(Role::Read, &mut params)?, params.devices()?);
    let (limit, after) = (params.limit()?, params.cursor::<MetricName>(METRICS_CURSOR)?);
    params.finish()?;
    let mut heard = Heard(BTreeMap::new());
    let note = |reading: Reading| {
        if Some(&reading.metric) > after.as_ref() {
            heard.note(reading.metric, reading.time);
        }
        // The last of too many cannot be on this page, whatever else comes.
        if heard.0.len() > limit + 1 {
            heard.0.pop_last();
        }
    };
    target.each_latest(devices.unwrap_or(Devices::Prefix(String::new())), note).await?;
    let (metrics, last) = heard.page(limit, "metric", "devices");
    Ok(json!({"metrics": metrics, "next": last.map(|last| cursor(METRICS_CURSOR, &last))}))
}

impl Target {
    async fn each_latest(&self, devices: Devices, mut visit: impl FnMut(Reading)) -> Result<(), Problem> {
        let mut query =
            LatestQuery { devices, metrics: Metrics::default(), after: None, limit: SEARCH_READINGS };
        loop {
            let page = self.next_latest(&mut query, SEARCH_READINGS).await.map_err(problem)?;
            page.readings.into_iter().for_each(&mut visit);
            if !page.more {
                return Ok(());
            }
        }
    }
}

impl<N: Ord + Clone + serde::Serialize> Heard<N> {
    fn note(&mut self, name: N, time: Timestamp) {
        let (newest, series) = self.0.entry(name).or_insert((time, 0));
        (*newest, *series) = (time.max(*newest), *series + 1);
    }

    /// The first entries, and the last of them if more follow.
    fn page(&self, limit: usize, named: &str, counted: &str) -> (Vec<Value>, Option<N>) {
        let entries = self.0.iter().take(limit).map(
            |(name, (time, series))| json!({named: name, "last_heard": Rfc3339(*time), counted: series}),
        );
        (entries.collect(), self.0.keys().nth(limit - 1).filter(|_| self.0.len() > limit).cloned())
    }
}
