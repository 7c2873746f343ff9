//! Partitions, and the tokens that stand for them.
//!
//! ```text
//! latest partition   D = XXH3-64(device,        seed = XXH3-64(keyspace))
//! history partition      XXH3-64(bucket, i64 LE, seed = D)
//! series                 XXH3-64(metric,        seed = !D)
//! ```
//!
//! Tokens pick replicas and are stored in Bloom filters, so this derivation is part of the stored format.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{BucketWidth, TimeRange, Timestamp};

/// A slice of time, numbered from the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket(pub i64);

impl Bucket {
    pub fn of(time: Timestamp, width: BucketWidth) -> Self {
        Self(time.micros().div_euclid(width.micros()))
    }

    pub fn start(self, width: BucketWidth) -> Timestamp {
        Timestamp::from_micros(self.0.saturating_mul(width.micros()))
    }

    /// The times that its readings may have.
    pub fn times(self, width: BucketWidth) -> TimeRange {
        let first = self.start(width);
        TimeRange { first, last: first.plus_micros(width.micros() - 1) }.intersection(TimeRange::ALL)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

impl Token {
    /// The token of a device's latest partition, from which its other tokens derive.
    pub fn of_device(keyspace: &str, device: &str) -> Self {
        Self(xxh3_64_with_seed(device.as_bytes(), xxh3_64(keyspace.as_bytes())))
    }

    /// The token of one of this device's history partitions.
    #[must_use]
    pub fn in_bucket(self, bucket: Bucket) -> Self {
        Self(xxh3_64_with_seed(&bucket.0.to_le_bytes(), self.0))
    }

    /// The token of one of this device's series.
    #[must_use]
    pub fn of_metric(self, metric: &str) -> Self {
        Self(xxh3_64_with_seed(metric.as_bytes(), !self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_round_down_before_the_epoch_too() {
        let bucket = |micros| Bucket::of(Timestamp::from_micros(micros), BucketWidth::default()).0;
        assert_eq!([bucket(-1), bucket(0), bucket(86_399_999_999), bucket(86_400_000_000)], [-1, 0, 0, 1]);
    }

    #[test]
    fn tokens_keep_their_values() {
        let device = Token::of_device("default", "truck-7");
        let tokens = [device, device.in_bucket(Bucket(20_820)), device.of_metric("rpm")];
        assert_eq!(tokens.map(|token| token.0), [0x90ccfc4f1f21ccb2, 0xf1588c055909edbe, 0xc9864b392292a22b]);
    }
}
