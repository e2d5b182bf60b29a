//! Kubernetes' resource quantities, such as `3k`, `500m`, `1.5Gi` and `2e3`.

/// Reads a quantity in thousandths, rounded up and saturating. `None` if it is negative or malformed.
pub fn quantity_millis(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = split_number(text);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return None;
    }
    // Kubernetes keeps nine decimal places.
    let fraction = &fraction[..fraction.len().min(9)];
    let digits = whole.bytes().chain(fraction.bytes());
    let digits =
        digits.fold(0u128, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()));
    let (twos, tens) = scale(suffix)?;
    let value = digits.saturating_mul(1 << twos);
    let tens = i32::from(tens) + 3 - fraction.len() as i32;
    let power = 10u128.saturating_pow(tens.unsigned_abs());
    Some(if tens < 0 { value.div_ceil(power) } else { value.saturating_mul(power) })
}

/// Splits off the leading digits and points.
pub(crate) fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i16)> {
    if let Some(at) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|&unit| unit == suffix) {
        return Some((10 * (at as u32 + 1), 0));
    }
    match ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|&unit| unit == suffix) {
        Some(at) => Some((0, 3 * (at as i16 - 3))),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}
