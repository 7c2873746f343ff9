//! The answer to `/metrics`, in Prometheus's text format. It is built anew from the figures of each scrape.

use std::collections::BTreeMap;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use longhaul_codec::greeting::{Health, Ledger};
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};

use crate::Problem;

#[derive(Default)]
pub struct Metrics(BTreeMap<String, MetricFamily>);

impl Metrics {
    /// `name` lacks the prefix `longhaul_`. One that ends in `_total` is a counter.
    pub fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: f64) {
        let (family, mut metric) = (self.0.entry(name.into()).or_default(), Metric::default());
        family.set_name(format!("longhaul_{name}"));
        family.set_help(help.into());
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        metric.set_label(labels.iter().map(pair).collect());
        if name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            family.set_field_type(MetricType::COUNTER);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            family.set_field_type(MetricType::GAUGE);
        }
        family.mut_metric().push(metric);
    }

    /// A gateway and the nodes give these alike, so that one dashboard serves either.
    pub fn add_health(&mut self, gateway: &str, Health { readings, spool, problems, .. }: &Health) {
        let Ledger { accepted, forwarded, pending, expired, evicted, rejected, damaged } = *readings;
        let own = ("gateway", gateway);
        self.add(
            "gateway_accepted_readings_total",
            "Readings that were synced to the spool",
            &[own],
            accepted as f64,
        );
        // Not counters: a retry or a crash takes readings back to pending.
        let states = [
            ("forwarded", forwarded),
            ("pending", pending),
            ("expired", expired),
            ("evicted", evicted),
            ("rejected", rejected),
            ("damaged", damaged),
        ];
        for (state, count) in states {
            self.add(
                "gateway_readings",
                "The accepted readings, by what became of them",
                &[own, ("state", state)],
                count as f64,
            );
        }
        let figures = [
            ("gateway_spool_bytes", "The spool's size", Some(spool.bytes as f64)),
            ("gateway_spool_max_bytes", "The spool's bound", Some(spool.max_bytes as f64)),
            ("gateway_spool_full", "Whether acks are withheld for lack of room", Some(spool.full.into())),
            (
                "gateway_spool_oldest_seconds",
                "How long the first in line has waited",
                Some(spool.oldest_seconds.unwrap_or(0) as f64),
            ),
            (
                "gateway_spool_left_seconds",
                "How long the spool would last with no uplink",
                spool.hours_left.map(|hours| hours * 3600.0),
            ),
            ("gateway_problems", "How many problems its status names", Some(problems.len() as f64)),
        ];
        for (name, help, value) in figures {
            value.inspect(|&value| self.add(name, help, &[own], value));
        }
    }
}

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        let text = TextEncoder.encode_to_string(&Vec::from_iter(self.0.into_values()));
        text.map(|text| ([(CONTENT_TYPE, TEXT_FORMAT)], text)).map_err(Problem::internal).into_response()
    }
}
