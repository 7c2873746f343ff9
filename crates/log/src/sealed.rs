//! Small values under a checksum: checkpoints, manifests and footers.
//!
//! ```text
//! 0       4         5                 9
//! magic | version | length (u32 LE) | postcard value | CRC-32 of all before it (LE) | anything
//! ```

use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Serialize, de::DeserializeOwned};

use crate::disk::{if_found, naming};
use crate::{Disk, is_damage};

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub magic: [u8; 4],
    pub version: u8,
}

impl Format {
    pub fn seal(self, value: &impl Serialize) -> Vec<u8> {
        let body = postcard::to_vec(value).expect("a vector takes any value of ours");
        let mut bytes =
            [&self.magic[..], &[self.version], &(body.len() as u32).to_le_bytes(), &body].concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Damage is [`ErrorKind::InvalidData`], and a later version is [`ErrorKind::Unsupported`].
    pub fn unseal<T: DeserializeOwned>(self, bytes: &[u8]) -> io::Result<T> {
        let intact = || {
            let (&version, rest) = bytes.strip_prefix(&self.magic)?.split_first()?;
            let (len, rest) = rest.split_first_chunk()?;
            let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
            let crc = crc32fast::hash(&bytes[..bytes.len() - rest.len()]);
            rest.starts_with(&crc.to_le_bytes()).then_some((version, body))
        };
        match intact() {
            Some((version, _)) if version != self.version => Err(newer_version(version)),
            Some((_, body)) => {
                postcard::from_bytes(body).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
            }
            None => Err(io::Error::new(
                ErrorKind::InvalidData,
                "the file is damaged: its checksum does not match",
            )),
        }
    }

    /// `None` if there is no such file.
    pub fn load<T: DeserializeOwned>(self, disk: &dyn Disk, path: &Path) -> io::Result<Option<T>> {
        let Some(file) = if_found(disk.open(path))? else { return Ok(None) };
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(&mut bytes, 0)?;
        self.unseal(&bytes).map(Some).map_err(naming(path))
    }

    /// Reads the file from the device. If it is damaged or missing, writes `value` anew and returns the cause.
    pub fn scrub<T: Serialize + DeserializeOwned>(
        self,
        disk: &dyn Disk,
        path: &Path,
        value: &T,
    ) -> io::Result<Option<String>> {
        if_found(disk.open(path))?.inspect(|file| file.forget_cached());
        let cause = match self.load::<T>(disk, path) {
            Ok(Some(_)) => return Ok(None),
            Ok(None) => format!("{} is missing", path.display()),
            Err(error) if is_damage(&error) => error.to_string(),
            Err(error) => return Err(error),
        };
        self.replace(disk, path, value).map(|()| Some(cause))
    }

    /// Replaces the file durably. After a crash or an error it holds the old value or the new.
    pub fn replace(self, disk: &dyn Disk, path: &Path, value: &impl Serialize) -> io::Result<()> {
        let (draft, bytes) = (path.with_extension("new"), self.seal(value));
        if_found(disk.remove(&draft))?;
        let file = disk.create(&draft)?;
        file.write_at(&bytes, 0)?;
        file.sync()?;
        disk.rename(&draft, path)?;
        disk.sync_dir(path.parent().unwrap_or(path))
    }
}

pub(crate) fn newer_version(version: u8) -> io::Error {
    let message =
        format!("a later release wrote this, in format version {version}: run that release or a newer one");
    io::Error::new(ErrorKind::Unsupported, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FakeDisk, Fault};

    const FORMAT: Format = Format { magic: *b"TEST", version: 1 };

    #[test]
    fn golden_bytes() {
        let bytes = FORMAT.seal(&(300u32, "hi"));
        assert_eq!(hex::encode(&bytes), "544553540105000000ac02026869f34179ec");
        assert_eq!(FORMAT.unseal::<(u32, String)>(&bytes).unwrap(), (300, "hi".into()));
    }

    #[test]
    fn damage_and_a_later_version_are_told_apart() {
        for bit in 0..FORMAT.seal(&7u8).len() * 8 {
            let mut bytes = FORMAT.seal(&7u8);
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(FORMAT.unseal::<u8>(&bytes).unwrap_err().kind(), ErrorKind::InvalidData);
        }
        let later = Format { version: 2, ..FORMAT }.seal(&7u8);
        assert_eq!(FORMAT.unseal::<u8>(&later).unwrap_err().kind(), ErrorKind::Unsupported);
    }

    #[test]
    fn a_power_cut_leaves_the_old_value_or_the_new() {
        let path = Path::new("/dir/value");
        for (cut, seed) in (0..8).flat_map(|cut| (0..16).map(move |seed| (cut, seed))) {
            let disk = FakeDisk::default();
            FORMAT.replace(&disk, path, &"old".repeat(40)).unwrap();
            disk.inject(cut, Fault::PowerCut);
            let replaced = FORMAT.replace(&disk, path, &"new".repeat(40)).is_ok();
            let found: String = FORMAT.load(&disk.reboot(seed), path).unwrap().unwrap();
            assert!(
                found == "new".repeat(40) || (!replaced && found == "old".repeat(40)),
                "cut {cut}, seed {seed}"
            );
        }
    }
}
