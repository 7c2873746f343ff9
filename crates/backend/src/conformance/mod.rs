//! The behaviour that every backend shares. [`run`] panics at the first difference.

mod aggregates;
mod backup;
mod differential;

use longhaul_codec::uplink::{Outcome, Verdict};
use longhaul_codec::{Block, ReadingsBuilder};
use longhaul_core::Value::{Bool, Float, Int};
use longhaul_core::*;

use crate::{Backend, Change, Error, GatewayChange, GatewayReport, Grant, Keyspace, Role};
pub use aggregates::aggregated;
pub use differential::compare;

const DAY: i64 = 86_400;

/// Makes a few keyspaces: some with `replicas`, and one with a single replica in `dc`. Each check has a device
/// of its own. `now` is the backend's time.
pub async fn run(backend: &dyn Backend, dc: &str, replicas: &[(&str, u32)], now: Timestamp) {
    let create = async |name: &str, ttl: &str, bucket: &str, replicas: &[(&str, u32)]| {
        let keyspace = Keyspace {
            ttl: parse(ttl),
            bucket: parse(bucket),
            ..Keyspace::new(parse(name), replicas.iter().map(|&(dc, count)| (dc.into(), count)).collect())
        };
        backend.change(Change::CreateKeyspace(keyspace.clone())).await.expect("a new keyspace");
        keyspace
    };
    let (forever, month) =
        (create("for-ever", "forever", "1d", replicas).await, create("month", "30d", "1d", &[(dc, 1)]).await);
    let case = |name: &str| Case { backend, keyspace: forever.clone(), device: format!("{name}/7"), now };
    case("values").values_come_back_bit_for_bit().await;
    case("latest").latest_goes_by_the_time_of_the_reading().await;
    case("conflicts").the_last_write_wins_whatever_is_resent().await;
    case("corrections").a_correction_wins_whatever_its_value_and_ttl().await;
    Case { keyspace: month.clone(), ..case("ttl") }.ttl_counts_from_the_time_of_the_reading().await;
    case("masks").latest_falls_back_past_an_expired_correction().await;
    case("expired").live_readings_are_found_among_many_expired_ones().await;
    case("deletes").a_delete_takes_what_was_written_before_it_whenever_that_arrives().await;
    case("clocks").a_fast_clock_makes_no_delete_take_later_writes().await;
    case("wide").latest_falls_back_for_thousands_of_metrics_at_once().await;
    case("text").long_texts_are_paged().await;
    Case { keyspace: create("narrow", "forever", "1s", replicas).await, ..case("buckets") }
        .live_readings_are_found_among_many_expired_buckets()
        .await;
    Case { keyspace: month.clone(), ..case("tallies") }.aggregates_take_live_readings_alone().await;
    case("listed").every_device_with_readings_is_listed().await;
    case("saved").cells_and_deletions_can_be_copied(create("copy", "forever", "7d", replicas).await).await;
    case("fleet").a_fleet_is_paged_in_order_of_name().await;
    Case { keyspace: month, ..case("levels") }.a_level_is_never_pretended().await;
    case("catalog").the_catalog_keeps_its_rules(dc).await;
    case("gateways").a_gateway_s_key_and_newest_report_are_kept().await;
}

struct Case<'a> {
    backend: &'a dyn Backend,
    keyspace: Keyspace,
    device: String,
    now: Timestamp,
}

impl Case<'_> {
    async fn values_come_back_bit_for_bit(&self) {
        let text = Value::Text("Büro \"1\"\n".into());
        let values = [Int(20), Float(20.0), Float(-0.0), Float(0.1 + 0.2), Int(i64::MIN), Bool(true), text];
        let puts: Vec<_> = (-7..).map(|day| day * DAY).zip(values.clone()).collect();
        self.write(self.block(&puts, None)).await;
        assert_eq!(self.history().await, values);
    }

    async fn a_gateway_s_key_and_newest_report_are_kept(&self) {
        let change = async |change| {
            self.backend.change(Change::Gateway("barn".into(), change)).await.expect("a change")
        };
        let holds_key = || self.backend.catalog().expect("a catalog").gateways.holds_key("barn", [2; 32]);
        change(GatewayChange::Invite {
            keyspace: self.keyspace.name.parse().ok(),
            token: [1; 32],
            expires: Timestamp::NEVER,
        })
        .await;
        change(GatewayChange::Enrol { token: [1; 32], key: [2; 32], now: self.now }).await;
        assert!(holds_key());
        change(GatewayChange::Revoke { even_if_unknown: false }).await;
        assert!(!holds_key());

        let report = |seconds, is_connected| GatewayReport {
            name: "barn".into(),
            node: "n".into(),
            heard: self.at(seconds),
            is_connected,
            certificate_ends: self.now,
            health: Default::default(),
        };
        for report in [report(-2, true), report(-1, false), report(-1, true), report(-3, false)] {
            self.backend.note_gateway(report).await;
        }
        assert_eq!(self.backend.gateway_reports().await, Ok(vec![report(-1, false)]));
    }

    async fn latest_goes_by_the_time_of_the_reading(&self) {
        for seconds in [-1, -3 * DAY, -2] {
            self.write(self.block(&[(seconds, Int(seconds))], None)).await;
        }
        assert_eq!(self.write(self.block(&[(72 * 365 * DAY, Int(2099))], None)).await.ahead, 1);
        assert_eq!(self.latest().await, [Int(-1)]);
        assert_eq!(self.history().await, [Int(-3 * DAY), Int(-2), Int(-1), Int(2099)]);
    }

    async fn the_last_write_wins_whatever_is_resent(&self) {
        let original = self.block(&[(-2, Int(9)), (-2, Int(1)), (-1, Int(9))], None);
        self.write(original.clone()).await;
        self.write(self.block(&[(-1, Float(-0.5))], None)).await;
        self.write(original).await;
        assert_eq!(self.history().await, [Int(1), Float(-0.5)]);
        assert_eq!(self.latest().await, [Float(-0.5)]);
    }

    async fn a_correction_wins_whatever_its_value_and_ttl(&self) {
        let values =
            [Float(9.5), Float(1.5), Float(-2.5), Int(-7), Value::Text("off".into()), Bool(false), Int(0)];
        let ttls = ["50y", "1h", "forever", "15y", "10m"].into_iter().cycle();
        for (value, ttl) in values.into_iter().zip(ttls) {
            self.write(self.block(&[(-1, value.clone())], Some(parse(ttl)))).await;
            assert_eq!(
                (self.history().await, self.latest().await),
                (vec![value.clone()], vec![value]),
                "{ttl}"
            );
        }
    }

    async fn ttl_counts_from_the_time_of_the_reading(&self) {
        let in_1970 = 60 - self.now.micros() / MICROS_PER_SECOND;
        let outcome = self
            .write(self.block(&[(in_1970, Int(0)), (-31 * DAY, Int(31)), (-29 * DAY, Int(29))], None))
            .await;
        let verdicts: Vec<_> = outcome.refusals.iter().map(|refusal| refusal.verdict).collect();
        assert_eq!((outcome.expired, verdicts), (1, vec![Verdict::Rejected]));
        self.write(self.block(&[(-40 * DAY, Int(40))], Some(Ttl::FOREVER))).await;
        assert_eq!(self.history().await, [Int(40), Int(29)]);
    }

    async fn latest_falls_back_past_an_expired_correction(&self) {
        let original = self.block(&[(-200, Int(1)), (-100, Int(2))], None);
        self.write(original.clone()).await;
        self.write(self.block(&[(-100, Int(3))], Some(parse("10s")))).await;
        for _ in 0..2 {
            assert_eq!((self.history().await, self.latest().await), (vec![Int(1)], vec![Int(1)]));
            self.backend.compact().await.expect("a compaction");
            self.write(original.clone()).await;
        }
    }

    async fn live_readings_are_found_among_many_expired_ones(&self) {
        let (mut builder, first) =
            (ReadingsBuilder::default(), self.now.plus_micros(-DAY * MICROS_PER_SECOND));
        for n in 0..=250_000 {
            let ttl = if n % 125_000 == 0 { Ttl::FOREVER } else { parse("1m") };
            self.push(&mut builder, &self.device, first.plus_micros(n), Some(ttl), Int(n));
        }
        self.write(Block::encode(builder.finish())).await;
        // Long enough for a backend that counts in whole seconds to have expired them too.
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        assert_eq!(self.history().await, [Int(0), Int(125_000), Int(250_000)]);
        self.delete(TimeRange::at(first.plus_micros(250_000))).await;
        assert_eq!(self.latest().await, [Int(125_000)]);
    }

    async fn a_delete_takes_what_was_written_before_it_whenever_that_arrives(&self) {
        let stored = self.block(&[(-9 * DAY, Int(1)), (-5 * DAY, Int(2)), (-1, Int(3))], None);
        let offline = self.block(&[(-8 * DAY, Int(4)), (-3 * DAY, Int(5)), (0, Int(6))], None);
        self.write(stored.clone()).await;
        self.delete(TimeRange { first: self.at(-5 * DAY), ..TimeRange::ALL }).await;
        assert_eq!((self.history().await, self.latest().await), (vec![Int(1)], vec![Int(1)]));
        for _ in 0..2 {
            self.write(offline.clone()).await;
            self.write(stored.clone()).await;
            assert_eq!((self.history().await, self.latest().await), (vec![Int(1), Int(4)], vec![Int(4)]));
            self.backend.compact().await.expect("a compaction");
        }
        self.write(self.block(&[(-1, Int(7))], None)).await;
        assert_eq!((self.history().await, self.latest().await), (vec![Int(1), Int(4), Int(7)], vec![Int(7)]));
        self.delete(TimeRange::ALL).await;
        assert_eq!((self.history().await, self.latest().await), (vec![], vec![]));
    }

    async fn live_readings_are_found_among_many_expired_buckets(&self) {
        let (mut builder, end) =
            (ReadingsBuilder::default(), longhaul_daemon::now().plus_micros(10 * MICROS_PER_SECOND));
        // Ten TTLs in each of 4,000 buckets, all of which end by `end`.
        for (seconds, nth) in (0..4000).flat_map(|seconds| (0..10).map(move |nth| (seconds, nth))) {
            let ttl = Ttl::from_seconds(4000 - seconds as u64 + 10 - nth as u64).ok();
            let time = end.plus_micros((seconds - 4010) * MICROS_PER_SECOND - 10 + nth);
            self.push(
                &mut builder,
                &self.device,
                time,
                ttl.filter(|_| (seconds % 1999, nth) != (0, 0)),
                Int(seconds),
            );
        }
        self.write(Block::encode(builder.finish())).await;
        while longhaul_daemon::now() < end.plus_micros(4 * MICROS_PER_SECOND) {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        assert_eq!(
            (self.history().await, self.latest().await),
            (vec![Int(0), Int(1999), Int(3998)], vec![Int(3998)])
        );
    }

    async fn a_fast_clock_makes_no_delete_take_later_writes(&self) {
        let write = async |device: &str, seconds: i64, clock_seconds: i64| {
            let (mut builder, stamp) = (
                ReadingsBuilder::default(),
                Stamp(longhaul_daemon::now().plus_micros(clock_seconds * MICROS_PER_SECOND + 1000)),
            );
            let (device, metric) =
                (builder.device(device).expect("a name"), builder.metric("rpm").expect("a name"));
            builder.push(
                device,
                metric,
                Cell { time: self.at(seconds), stamp, terms: Terms::default(), value: Int(seconds) },
            );
            self.write(Block::encode(builder.finish())).await;
        };
        write("another", -1, 300).await;
        self.delete(TimeRange::ALL).await;
        write(&self.device, -2, 0).await;
        assert_eq!(self.history().await, [Int(-2)]);

        write(&self.device, -3, 300).await;
        self.delete(TimeRange::ALL).await;
        assert_eq!(self.history().await, []);

        write(&self.device, -4, 365 * DAY).await;
        let partial =
            self.backend.delete(&self.keyspace, Consistency::All, parse(&self.device), TimeRange::ALL).await;
        assert!(
            matches!(&partial, Err(Error::Invalid(message)) if message.contains("remain")),
            "{partial:?}"
        );
        self.write(self.block(&[(-5, Int(-5))], None)).await;
        assert_eq!(self.history().await, [Int(-5), Int(-4)]);
    }

    async fn latest_falls_back_for_thousands_of_metrics_at_once(&self) {
        let (mut builder, stamp) = (ReadingsBuilder::default(), self.backend.next_stamp().expect("a stamp"));
        let mut push = |number: i64, seconds: i64| {
            let (device, metric) = (
                builder.device(&self.device).expect("a name"),
                builder.metric(&format!("m{number:04}")).expect("a name"),
            );
            builder.push(
                device,
                metric,
                Cell { time: self.at(seconds), stamp, terms: Terms::default(), value: Int(seconds) },
            );
        };
        // One is chatty, one was last heard long before that, and one has nothing to fall back to.
        (0..3000).for_each(|number| push(number, 0));
        (3..3000).for_each(|number| push(number, -DAY));
        (10..2000).for_each(|seconds| push(0, -seconds));
        push(1, -9 * DAY);
        self.write(Block::encode(builder.finish())).await;
        self.delete(TimeRange::at(self.now)).await;
        let page = self
            .backend
            .latest(&self.keyspace, Consistency::One, LatestQuery { limit: 9999, ..self.all_latest() })
            .await;
        assert!(values(page) == [vec![Int(-10), Int(-9 * DAY)], vec![Int(-DAY); 2997]].concat());
    }

    async fn long_texts_are_paged(&self) {
        let text = |n: i64| Value::Text(format!("{n:04}").repeat(MAX_TEXT_BYTES / 4).as_str().into());
        self.write(self.block(&Vec::from_iter((0..200).map(|n| (n - 200, text(n)))), None)).await;
        let query = RangeQuery { limit: 1000, ..self.everything() };
        let page = self.backend.range(&self.keyspace, Consistency::One, query).await;
        assert!(
            page.as_ref().is_ok_and(|page| page.more) && values(page) == Vec::from_iter((0..128).map(text))
        );
    }

    async fn a_fleet_is_paged_in_order_of_name(&self) {
        let (mut builder, name) = (ReadingsBuilder::default(), |n| format!("{}/{n:04}", self.device));
        (0..5000).for_each(|n| self.push(&mut builder, &name(n), self.now, None, Int(n)));
        self.write(Block::encode(builder.finish())).await;
        let (mut query, mut found) = (LatestQuery { limit: 2400, ..self.all_latest() }, Vec::new());
        for more in [true, true, false] {
            let page =
                self.backend.latest(&self.keyspace, Consistency::One, query.clone()).await.expect("a read");
            assert_eq!(page.more, more);
            query.after = page.readings.last().map(|last| (last.device.clone(), last.metric.clone()));
            found.extend(values(Ok(page)));
        }
        assert!(found == Vec::from_iter((0..5000).map(Int)));
    }

    async fn a_level_is_never_pretended(&self) {
        let unmet = Some(Error::Unavailable("TWO cannot be met: replicas needed 2, alive 1".into()));
        let write =
            self.backend.write(&self.keyspace, Consistency::Two, self.block(&[(0, Int(1))], None)).await;
        assert_eq!(write.err(), unmet);
        assert_eq!(
            self.backend.range(&self.keyspace, Consistency::Two, self.everything()).await.err(),
            unmet
        );
        let delete =
            self.backend.delete(&self.keyspace, Consistency::Two, parse(&self.device), TimeRange::ALL);
        assert_eq!(delete.await.err(), unmet);
        let at_any = self.backend.range(&self.keyspace, Consistency::Any, self.everything()).await;
        assert!(matches!(at_any, Err(Error::Invalid(_))), "{at_any:?}");
        assert_eq!(self.history().await, []);
        for (seconds, level) in (-9..).zip(Consistency::LEVELS) {
            let write =
                self.backend.write(&self.keyspace, level, self.block(&[(seconds, Int(0))], None)).await;
            assert_eq!(
                write.is_ok(),
                !matches!(level, Consistency::Two | Consistency::Three),
                "{level}: {write:?}"
            );
        }
        assert_eq!(self.history().await.len(), 7);
    }

    async fn the_catalog_keeps_its_rules(&self, dc: &str) {
        let elsewhere = Keyspace::new(parse("elsewhere"), [(format!("not-{dc}"), 1)].into());
        let refused = self.backend.change(Change::CreateKeyspace(elsewhere)).await;
        assert!(matches!(refused, Err(Error::Invalid(_))), "{refused:?}");
        let (name, ttl) = (self.keyspace.name.clone(), parse("2w"));
        assert_eq!(
            self.backend
                .change(Change::AlterKeyspace {
                    name: name.clone(),
                    ttl: Some(ttl),
                    consistency: None,
                    replicas: None
                })
                .await,
            Ok(())
        );
        let keyspaces = &self.backend.catalog().expect("a catalog").keyspaces;
        assert_eq!((keyspaces.len(), &keyspaces[&name]), (5, &Keyspace { ttl, ..self.keyspace.clone() }));
        let again = self.backend.change(Change::CreateKeyspace(self.keyspace.clone())).await;
        assert!(matches!(again, Err(Error::Exists(_))), "{again:?}");
        let grant = Grant { name: "ci".into(), role: Role::Read, keyspaces: [].into(), created: self.now };
        let create =
            |byte| self.backend.change(Change::CreateToken { hash: [byte; 32], grant: grant.clone() });
        assert_eq!(create(1).await, Ok(()));
        assert!(matches!(create(2).await, Err(Error::Exists(_))));
        assert_eq!(self.backend.catalog().expect("a catalog").tokens.get(&[1; 32]), Some(&grant));
        assert_eq!(self.backend.change(Change::RevokeToken { name: "ci".into() }).await, Ok(()));
        assert_eq!(self.backend.catalog().expect("a catalog").tokens.get(&[1; 32]), None);
    }

    fn at(&self, seconds_from_now: i64) -> Timestamp {
        self.now.plus_micros(seconds_from_now * MICROS_PER_SECOND)
    }

    /// Values of one series, each at some seconds from now.
    fn block(&self, puts: &[(i64, Value<Text>)], ttl: Option<Ttl>) -> Block {
        let mut builder = ReadingsBuilder::default();
        for (seconds, value) in puts {
            self.push(&mut builder, &self.device, self.at(*seconds), ttl, value.clone());
        }
        Block::encode(builder.finish())
    }

    fn push(
        &self,
        builder: &mut ReadingsBuilder,
        device: &str,
        time: Timestamp,
        ttl: Option<Ttl>,
        value: Value<Text>,
    ) {
        let (device, metric) =
            (builder.device(device).expect("a name"), builder.metric("rpm").expect("a name"));
        let stamp = self.backend.next_stamp().expect("a stamp");
        builder.push(device, metric, Cell { time, stamp, terms: Terms::asking(ttl), value });
    }

    async fn delete(&self, times: TimeRange) {
        self.backend
            .delete(&self.keyspace, Consistency::All, parse(&self.device), times)
            .await
            .expect("a delete");
    }

    async fn write(&self, block: Block) -> Outcome {
        // As a gateway does, since a large write may outlast a slow machine's patience.
        for _ in 0..5 {
            match self.backend.write(&self.keyspace, Consistency::All, block.clone()).await {
                Ok(outcome) if outcome.refusals.iter().all(|refusal| refusal.verdict != Verdict::Retry) => {
                    return outcome;
                }
                unfinished => eprintln!("retrying after {:.300}", format!("{unfinished:?}")),
            }
        }
        panic!("a write keeps failing")
    }

    async fn history(&self) -> Vec<Value<Text>> {
        values(self.backend.range(&self.keyspace, Consistency::One, self.everything()).await)
    }

    async fn latest(&self) -> Vec<Value<Text>> {
        values(self.backend.latest(&self.keyspace, Consistency::One, self.all_latest()).await)
    }

    fn all_latest(&self) -> LatestQuery {
        LatestQuery {
            devices: Devices::Prefix(self.device.clone()),
            metrics: Metrics::default(),
            after: None,
            limit: 100,
        }
    }

    fn everything(&self) -> RangeQuery {
        let (metrics, order) = Default::default();
        RangeQuery {
            device: parse(&self.device),
            metrics,
            times: TimeRange::ALL,
            order,
            after: None,
            limit: 100,
        }
    }
}

fn values(page: Result<Page, Error>) -> Vec<Value<Text>> {
    page.expect("a read").readings.into_iter().map(|reading| reading.value).collect()
}

fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().expect("a valid literal")
}
