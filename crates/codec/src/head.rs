//! Compressing a block's head. zstd's contexts are used again, since most heads are small and each new one must be
//! allocated and set up.

use parking_lot::Mutex;
use zstd::bulk::{Compressor, Decompressor};

use crate::wire::DecodeError;

const LEVEL: i32 = 3;
const HURRIED_LEVEL: i32 = 1;

static COMPRESSORS: Mutex<Vec<Compressor<'static>>> = Mutex::new(Vec::new());
static DECOMPRESSORS: Mutex<Vec<Decompressor<'static>>> = Mutex::new(Vec::new());

pub(crate) fn compress(head: &[u8], is_hurried: bool) -> Vec<u8> {
    with_spare(&COMPRESSORS, |zstd| {
        zstd.set_compression_level(if is_hurried { HURRIED_LEVEL } else { LEVEL })?;
        zstd.compress(head)
    })
    .expect("zstd compresses any bytes")
}

pub(crate) fn decompress(stored: &[u8], len: usize) -> Result<Vec<u8>, DecodeError> {
    with_spare(&DECOMPRESSORS, |zstd| zstd.decompress(stored, len))
        .map_err(|_| DecodeError::Malformed("the head does not decompress"))
}

fn with_spare<C: Default, T>(spare: &Mutex<Vec<C>>, work: impl FnOnce(&mut C) -> T) -> T {
    let kept = spare.lock().pop();
    let mut context = kept.unwrap_or_default();
    let result = work(&mut context);
    spare.lock().push(context);
    result
}
