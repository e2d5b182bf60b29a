use core::fmt;
use core::str::FromStr;

/// A card's identity, written as the driver writes it: `GPU-` and 32 hexadecimal digits in five groups.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CardUuid(pub [u8; 16]);

/// The text is not a card's UUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UuidError;

impl FromStr for CardUuid {
    type Err = UuidError;

    fn from_str(text: &str) -> Result<Self, UuidError> {
        let (prefix, groups) = text.split_at_checked(4).ok_or(UuidError)?;
        if !prefix.eq_ignore_ascii_case("GPU-") || !groups.split('-').map(str::len).eq([8, 4, 4, 4, 12]) {
            return Err(UuidError);
        }
        let mut value = 0u128;
        for digit in groups.chars().filter(|&c| c != '-') {
            value = value << 4 | u128::from(digit.to_digit(16).ok_or(UuidError)?);
        }
        Ok(Self(value.to_be_bytes()))
    }
}

impl fmt::Display for CardUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GPU")?;
        for (at, byte) in self.0.iter().enumerate() {
            let dash = if matches!(at, 0 | 4 | 6 | 8 | 10) { "-" } else { "" };
            write!(f, "{dash}{byte:02x}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for CardUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for UuidError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a card UUID such as GPU-01234567-89ab-cdef-0123-456789abcdef")
    }
}

impl core::error::Error for UuidError {}
