//! Reads JSON one value at a time, from a window that slides over the file.
//!
//! Another thread reads, unpacks and decodes the text meanwhile.

use std::io::{self, Read};
use std::sync::mpsc::{Receiver, SyncSender};

use super::scan::{Scanner, Stop};

const BLOCK_BYTES: usize = 256 << 10;
const MOST_VALUE_BYTES: usize = 256 << 20;

/// Why no value came.
pub(super) enum Fault {
    /// The file ends inside it.
    Cut,
    /// It is no JSON. The window has moved to the place of the fault.
    Invalid,
    TooLarge,
}

/// Sends the valid UTF-8 of `input` in blocks, until it ends or nobody listens.
pub(super) fn send_text(mut input: impl Read, blocks: SyncSender<io::Result<String>>) {
    let mut rest = Vec::new();
    loop {
        let mut block = Vec::with_capacity(BLOCK_BYTES + rest.len());
        block.append(&mut rest);
        let result = input.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block);
        let text = String::from_utf8(block).unwrap_or_else(|error| {
            let (whole, mut block) = (error.utf8_error().valid_up_to(), error.into_bytes());
            rest = block.split_off(whole);
            String::from_utf8(block).unwrap_or_default()
        });
        if blocks.send(Ok(text)).is_err() || !matches!(result, Ok(1..)) {
            return result.err().into_iter().for_each(|error| drop(blocks.send(Err(error))));
        }
    }
}

pub(super) struct Window {
    blocks: Receiver<io::Result<String>>,
    text: String,
    at: usize,
    /// How much came before `text`.
    passed: u64,
    /// What ended the text early.
    pub error: Option<io::Error>,
}

impl Window {
    pub fn new(blocks: Receiver<io::Result<String>>) -> Self {
        Self { blocks, text: String::new(), at: 0, passed: 0, error: None }
    }

    /// How many bytes have been read.
    pub fn position(&self) -> u64 {
        self.passed + self.at as u64
    }

    /// Doubles the unread text, so that scanning a long value again and again is linear. Tells
    /// whether there was more.
    fn grow(&mut self) -> bool {
        self.text.drain(..self.at);
        self.passed += std::mem::take(&mut self.at) as u64;
        let before = self.text.len();
        while self.text.len() <= 2 * before {
            match self.blocks.recv() {
                Ok(Ok(block)) => self.text.push_str(&block),
                Ok(Err(error)) => self.error = Some(error),
                Err(_) => break,
            }
        }
        self.text.len() > before
    }

    /// Moves to the next byte that is `wanted`, which must begin a character, and gives it.
    #[inline]
    pub fn find(&mut self, wanted: impl Fn(u8) -> bool) -> Option<u8> {
        loop {
            let rest = &self.text.as_bytes()[self.at..];
            if let Some(skipped) = rest.iter().position(|&byte| wanted(byte)) {
                self.at += skipped;
                return Some(rest[skipped]);
            }
            self.at = self.text.len();
            self.grow().then_some(())?;
        }
    }

    /// The first byte of the next value or bracket. Tools leave commas out, and leave them over.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        self.find(|byte| !matches!(byte, b' ' | b'\n' | b'\r' | b'\t' | b',' | b':'))
    }

    /// Steps over the bracket that [`peek`](Self::peek) gave.
    pub fn step(&mut self) {
        self.at += 1;
    }

    /// Has `read` take the next value. It is called again with more text if that ends too soon.
    #[inline]
    pub fn scan<T>(
        &mut self,
        mut read: impl FnMut(&mut Scanner) -> Result<T, Stop>,
    ) -> Result<T, Fault> {
        loop {
            let mut scanner = Scanner::new(&self.text[self.at..]);
            match read(&mut scanner) {
                Ok(value) => {
                    self.at += scanner.at;
                    return Ok(value);
                }
                Err(Stop::Invalid(place)) => {
                    self.at += place;
                    return Err(Fault::Invalid);
                }
                Err(Stop::End) if self.text.len() - self.at > MOST_VALUE_BYTES => {
                    return Err(Fault::TooLarge);
                }
                Err(Stop::End) if self.grow() => {}
                Err(Stop::End) => {
                    self.at = self.text.len();
                    return Err(Fault::Cut);
                }
            }
        }
    }
}
