//! A file's bytes, a buffer at a time, and the number of the line that they begin on.

use std::io::{self, Read};

const SAMPLE_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 256 << 10;
pub(super) const MAX_ROW_BYTES: usize = 4 << 20;

pub(super) struct Input<'a> {
    /// `None` at the end. The buffer then ends with a line break.
    reader: Option<Box<dyn Read + 'a>>,
    buffer: Vec<u8>,
    start: usize,
    /// Old Macs end their lines with a carriage return alone.
    line_break: u8,
    pub(super) line: u64,
}

impl<'a> Input<'a> {
    pub(super) fn open(reader: impl Read + 'a) -> io::Result<Self> {
        let mut input =
            Self { reader: Some(Box::new(reader)), buffer: Vec::new(), start: 0, line_break: b'\n', line: 1 };
        while input.buffer.len() < SAMPLE_BYTES && input.fill()? {}
        let without_last = &input.buffer[..input.buffer.len() - 1];
        if !without_last.contains(&b'\n') && without_last.contains(&b'\r') {
            input.line_break = b'\r';
        }
        Ok(input)
    }

    /// The first lines.
    pub(super) fn sample(&self) -> &[u8] {
        let cut = memchr::memrchr(self.line_break, &self.buffer).filter(|_| self.reader.is_some());
        &self.buffer[..cut.unwrap_or(self.buffer.len())]
    }

    #[inline]
    pub(super) fn pending(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Adds to what is pending, unless the file has ended.
    pub(super) fn fill(&mut self) -> io::Result<bool> {
        let Some(reader) = &mut self.reader else { return Ok(false) };
        self.buffer.drain(..std::mem::take(&mut self.start));
        if reader.take(READ_BYTES as u64).read_to_end(&mut self.buffer)? == 0 {
            self.reader = None;
            self.buffer.push(b'\n');
        }
        Ok(true)
    }

    pub(super) fn consume(&mut self, len: usize) {
        self.line += self.pending()[..len].iter().filter(|&&byte| byte == self.line_break).count() as u64;
        self.start += len;
    }

    /// For bytes that hold no line break.
    #[inline]
    pub(super) fn consume_in_line(&mut self, len: usize) {
        self.start += len;
    }

    /// Moves to the next line that is not empty, and returns its length. One over the limit is cut short.
    #[inline]
    pub(super) fn next_line(&mut self) -> io::Result<Option<usize>> {
        let mut searched = 0;
        loop {
            match memchr::memchr2(b'\n', b'\r', &self.pending()[searched..]).map(|found| searched + found) {
                Some(0) => self.consume(1),
                Some(len) => return Ok(Some(len)),
                None => {
                    searched = self.pending().len();
                    if searched > MAX_ROW_BYTES {
                        return Ok(Some(searched));
                    } else if !self.fill()? {
                        return Ok(None);
                    }
                }
            }
        }
    }

    /// Passes over the rest of a line, however long.
    pub(super) fn skip_line(&mut self) -> io::Result<()> {
        loop {
            let found = memchr::memchr2(b'\n', b'\r', self.pending());
            self.consume_in_line(found.unwrap_or(self.pending().len()));
            if found.is_some() || !self.fill()? {
                return Ok(());
            }
        }
    }
}
