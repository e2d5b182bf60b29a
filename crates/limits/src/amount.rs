use core::fmt;

/// Bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;

/// Why a size or a share could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AmountError {
    NotASize,
    TooLarge,
    NotAShare,
}

/// Reads a size in bytes: a decimal number with an optional unit, such as `4096m`, `1.5Gi` or `8 GB`.
///
/// Every unit is a power of 1024, in any case.
pub fn parse_size(text: &str) -> Result<u64, AmountError> {
    let text = text.trim();
    let number_end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at_checked(number_end).ok_or(AmountError::NotASize)?;
    let shift = unit_shift(unit.trim_start()).ok_or(AmountError::NotASize)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err(AmountError::NotASize);
    }
    let (mut digits, mut scale) = (0u128, 1u128);
    for digit in whole.bytes() {
        digits = digits * 10 + u128::from(digit - b'0');
        if digits > u128::from(u64::MAX) {
            return Err(AmountError::TooLarge);
        }
    }
    for digit in fraction.bytes().take(6) {
        digits = digits * 10 + u128::from(digit - b'0');
        scale *= 10;
    }
    // A tiny size must not become 0, which means no limit.
    let least = u128::from(fraction.bytes().any(|digit| digit != b'0'));
    u64::try_from((digits << shift).div_ceil(scale).max(least)).map_err(|_| AmountError::TooLarge)
}

fn unit_shift(unit: &str) -> Option<u32> {
    let Some((first, rest)) = unit.split_at_checked(1) else {
        return unit.is_empty().then_some(0);
    };
    if unit.eq_ignore_ascii_case("b") {
        return Some(0);
    }
    let power = ["k", "m", "g", "t"].iter().position(|prefix| first.eq_ignore_ascii_case(prefix))?;
    ["", "i", "b", "ib"].iter().any(|tail| rest.eq_ignore_ascii_case(tail)).then_some(10 * (power as u32 + 1))
}

/// Reads a share of a card's time: a whole number from 0 to 100, with or without `%`.
pub fn parse_share(text: &str) -> Result<u8, AmountError> {
    let text = text.trim();
    let number = text.strip_suffix('%').unwrap_or(text).trim_end();
    number.parse().ok().filter(|&share| share <= 100).ok_or(AmountError::NotAShare)
}

impl fmt::Display for AmountError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotASize => "not a size such as 4096m or 1.5Gi",
            Self::TooLarge => "too large for a size",
            Self::NotAShare => "not a whole percentage from 0 to 100",
        })
    }
}

impl core::error::Error for AmountError {}
