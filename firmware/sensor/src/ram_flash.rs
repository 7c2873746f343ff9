//! Memory that behaves as NOR flash, for hosts and emulators.

use embedded_storage::nor_flash::{
    ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_read, check_write,
};

/// Erased bytes are 0xFF, and a write only clears bits.
pub struct RamFlash<B, const WORD: usize = 4, const PAGE: usize = 4096>(pub B);

impl<B> RamFlash<B> {
    /// With words of 4 bytes and pages of 4 KiB.
    pub fn new(bytes: B) -> Self {
        Self(bytes)
    }
}

impl<B, const WORD: usize, const PAGE: usize> ErrorType for RamFlash<B, WORD, PAGE> {
    type Error = NorFlashErrorKind;
}

impl<B: AsRef<[u8]>, const WORD: usize, const PAGE: usize> ReadNorFlash for RamFlash<B, WORD, PAGE> {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        bytes.copy_from_slice(&self.0.as_ref()[offset as usize..][..bytes.len()]);
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.0.as_ref().len()
    }
}

impl<B: AsRef<[u8]> + AsMut<[u8]>, const WORD: usize, const PAGE: usize> NorFlash
    for RamFlash<B, WORD, PAGE>
{
    const WRITE_SIZE: usize = WORD;
    const ERASE_SIZE: usize = PAGE;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        self.0.as_mut()[from as usize..to as usize].fill(0xFF);
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        self.0.as_mut()[offset as usize..].iter_mut().zip(bytes).for_each(|(held, byte)| *held &= byte);
        Ok(())
    }
}
