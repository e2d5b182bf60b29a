//! Whole numbers as spreadsheets format them.

const NOT_WHOLE: &str = "write a whole number that is not negative, such as 4000";
const AMBIGUOUS: &str = "the separator could mark thousands or decimals; save the number without it";

/// Reads `64000`, `64000.0`, `64,000`, `64 000`, `1.064.000`, `64000,00` and `6.4E+04`.
///
/// The delimiter tells the locale: with commas between cells a comma marks thousands, and with semicolons a dot.
pub fn whole_number(cell: &str, delimiter: u8) -> Result<u64, &'static str> {
    let cell = cell.trim_start_matches(['=', '\'', '+']).trim_matches('"');
    if let Ok(number) = cell.parse() {
        return Ok(number);
    }
    if cell.contains(['e', 'E']) {
        let number: f64 = cell.replace(',', ".").parse().map_err(|_| NOT_WHOLE)?;
        return (number >= 0.0 && number.fract() == 0.0).then_some(number as u64).ok_or(NOT_WHOLE);
    }
    let as_whole = grouped(cell);
    let as_decimal = cell
        .rsplit_once(['.', ','])
        .filter(|(whole, zeros)| {
            zeros.bytes().all(|digit| digit == b'0') && !whole.contains(&cell[whole.len()..][..1])
        })
        .and_then(|(whole, _)| grouped(whole));
    let may_mark_decimals = |c: char| (c == '.' && delimiter != b';') || (c == ',' && delimiter != b',');
    match (as_whole, as_decimal) {
        (Some(number), Some(_)) if delimiter == b',' && cell.contains(',') => Ok(number),
        (Some(_), Some(_)) => Err(AMBIGUOUS),
        // `1.500` is 1500 in Germany, and elsewhere a mistake.
        (Some(_), None) if cell.matches(may_mark_decimals).count() == 1 => Err(AMBIGUOUS),
        (whole, decimal) => whole.or(decimal).ok_or(NOT_WHOLE),
    }
}

/// Digits, perhaps in threes with one kind of separator.
fn grouped(text: &str) -> Option<u64> {
    let Some(separator) = text.chars().find(|c| !c.is_ascii_digit()) else { return text.parse().ok() };
    let mut groups = text.split(separator);
    let first = groups.next()?;
    let is_grouping = (separator.is_whitespace() || ",.'’_".contains(separator))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3);
    text.replace(separator, "").parse().ok().filter(|_| is_grouping)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatted_numbers_are_read() {
        for cell in [
            "64000",
            "+64000",
            "'64000",
            "64000.0",
            "64000,00",
            "64 000",
            "64\u{202f}000",
            "64'000",
            "64,000.00",
            "64.000,00",
            "6.4E+04",
        ] {
            assert_eq!(
                (whole_number(cell, b','), whole_number(cell, b';')),
                (Ok(64_000), Ok(64_000)),
                "{cell}"
            );
        }
        assert_eq!(whole_number("64,000", b','), Ok(64_000));
        assert_eq!(whole_number("262.144", b';'), Ok(262_144));
        assert_eq!(whole_number("1.064.000", b','), Ok(1_064_000));
        assert_eq!(whole_number("0.000", b','), Ok(0));
    }

    #[test]
    fn nothing_is_guessed() {
        for (cell, delimiter) in [
            ("64.000", b','),
            ("64.000", b';'),
            ("64,000", b';'),
            ("1.500", b','),
            ("1,500", b';'),
            ("512.125", b'\t'),
        ] {
            assert_eq!(whole_number(cell, delimiter), Err(AMBIGUOUS), "{cell}");
        }
        for cell in ["", "-1", "0.5", "0.460", "1,5", "12,34,5", "four", "4k", "NaN", "1e-1", "50%", "."] {
            assert_eq!(whole_number(cell, b','), Err(NOT_WHOLE), "{cell}");
        }
    }
}
