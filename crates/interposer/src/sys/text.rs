//! A line or a path, built on the stack.

use core::ffi::CStr;
use core::fmt::{self, Write};

/// Room for the longest path.
const CAPACITY: usize = 4096;

/// Always ends in a zero byte. What does not fit is cut off.
pub struct Text {
    bytes: [u8; CAPACITY + 1],
    length: usize,
}

impl Text {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut text = Self { bytes: [0; CAPACITY + 1], length: 0 };
        text.append(bytes);
        text
    }

    pub fn of(value: impl fmt::Display) -> Self {
        Self::from_bytes(&[]).and(value)
    }

    pub fn and(mut self, value: impl fmt::Display) -> Self {
        let _ = write!(self, "{value}");
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    /// The text, or a stand-in that no parser accepts if it is not UTF-8.
    pub fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or("\u{fffd}")
    }

    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }

    fn append(&mut self, more: &[u8]) {
        for (place, byte) in self.bytes.iter_mut().take(CAPACITY).skip(self.length).zip(more) {
            *place = *byte;
            self.length += 1;
        }
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.append(text.as_bytes());
        Ok(())
    }
}

/// Escaped and shortened, so that a user's text stays within one line of ours.
impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().take(300).try_for_each(|byte| write!(f, "{}", byte.escape_ascii()))
    }
}
