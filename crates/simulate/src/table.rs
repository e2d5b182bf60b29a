//! Reads a CSV file as spreadsheets save it: in UTF-8, UTF-16 or Latin-1, with commas, semicolons or
//! tabs, perhaps with a title above the header and empty rows anywhere.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

use crate::number::whole_number;

/// Some three million pods.
const MAX_FILE_MIB: u64 = 256;
const MAX_TITLE_ROWS: usize = 100;
const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Row<'a> {
    header: &'a Header,
    record: &'a StringRecord,
    pub line: u64,
}

struct Header {
    delimiter: u8,
    /// How many records come before the data.
    records: usize,
    columns: Vec<String>,
}

/// Reads each row of a file that has the `required` columns, and perhaps the `optional` ones.
pub fn read<T>(
    path: &Path,
    required: &[&str],
    optional: &[&str],
    mut read_row: impl FnMut(&Row) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let mut read_rows = || {
        let text = read_text(path)?;
        let header = Header::find(&text, required)?;
        for name in required.iter().chain(optional) {
            let count = header.columns.iter().filter(|column| is_named(column, name)).count();
            ensure!(count <= 1, "the header has {count} columns named {name}; keep one");
        }
        let (mut rows, mut sums) = (Vec::new(), Sums::new(required));
        for (line, record) in records(&text, header.delimiter).skip(header.records) {
            let record = record?;
            let row = Row { header: &header, record: &record, line };
            if row.is_data() {
                rows.push(
                    row.check_width()
                        .and_then(|()| sums.add(&row))
                        .and_then(|()| read_row(&row))
                        .with_context(|| format!("line {line}"))?,
                );
            }
        }
        ensure!(!rows.is_empty(), "it has a header and no rows");
        Ok(rows)
    };
    read_rows().with_context(|| format!("cannot read {}", path.display()))
}

impl Row<'_> {
    /// A cell's text. It is empty if the column is absent.
    pub fn text(&self, column: &str) -> &str {
        let at = self.header.columns.iter().position(|found| is_named(found, column));
        at.and_then(|at| self.record.get(at)).unwrap_or_default()
    }

    pub fn number(&self, column: &str, most: u64) -> anyhow::Result<u64> {
        match whole_number(self.text(column), self.header.delimiter) {
            Ok(number) if number <= most => Ok(number),
            Ok(_) => Err(self.fault(column, format_args!("the most is {most}"))),
            Err(problem) => Err(self.fault(column, problem)),
        }
    }

    pub fn fault(&self, column: &str, problem: impl Display) -> anyhow::Error {
        anyhow!("{column} is {:?}: {problem}", self.text(column).chars().take(60).collect::<String>())
    }

    /// Not empty, nor a comment, nor the header again, as where two files were joined.
    fn is_data(&self) -> bool {
        let mut cells = self.record.iter().filter(|cell| !cell.is_empty());
        let is_comment =
            self.record.get(0).is_some_and(|cell| cell.starts_with("# ") || cell.starts_with("```"));
        cells.next().is_some()
            && !is_comment
            && !self.record.iter().map(column_name).eq(self.header.columns.iter().cloned())
    }

    fn check_width(&self) -> anyhow::Result<()> {
        let columns = self.header.columns.len();
        ensure!(
            self.record.iter().skip(columns).all(str::is_empty),
            "it has {} cells, and the header has {columns}; put quotes around a cell that holds {:?}",
            self.record.len(),
            char::from(self.header.delimiter),
        );
        ensure!(
            self.record
                .iter()
                .all(|cell| cell.matches(char::from(self.header.delimiter)).count() + 1 < columns
                    || !cell.contains('\n')),
            "a quote opens here and swallows the rows after it; close it"
        );
        Ok(())
    }
}

/// Tells a row of totals from data: by its label, or by having none and holding the sums of the rows above.
struct Sums<'a> {
    columns: Vec<(&'a str, u64)>,
    rows: usize,
}

impl<'a> Sums<'a> {
    fn new(columns: &[&'a str]) -> Self {
        Self { columns: columns.iter().map(|&column| (column, 0)).collect(), rows: 0 }
    }

    fn add(&mut self, row: &Row) -> anyhow::Result<()> {
        let first = row.record.iter().find(|cell| !cell.is_empty()).map(column_name).unwrap_or_default();
        let is_labelled = ["total", "totals", "sum", "grandtotal"].contains(&first.as_str());
        let mut holds_sums = self.rows > 1 && row.record.get(0) == Some("");
        for (column, sum) in &mut self.columns {
            let number = row.number(column, u64::MAX).unwrap_or(0);
            holds_sums &= number == *sum;
            *sum = sum.saturating_add(number);
        }
        self.rows += 1;
        ensure!(!is_labelled && !holds_sums, "it is a row of totals; remove it");
        Ok(())
    }
}

impl Header {
    /// The first row, under any delimiter, that names the most of the required columns.
    fn find(text: &str, required: &[&str]) -> anyhow::Result<Self> {
        let candidates = DELIMITERS.into_iter().flat_map(|delimiter| {
            let rows = records(text, delimiter).map_while(|(_, record)| record.ok()).take(MAX_TITLE_ROWS);
            rows.zip(1..).map(move |(row, records)| Self {
                delimiter,
                records,
                columns: row.iter().map(column_name).collect(),
            })
        });
        let missing = |header: &Self| -> Vec<&str> {
            required
                .iter()
                .copied()
                .filter(|name| !header.columns.iter().any(|column| is_named(column, name)))
                .collect()
        };
        let header = candidates.min_by_key(|header| missing(header).len()).context("it is empty")?;
        match missing(&header) {
            none if none.is_empty() => Ok(header),
            all if all.len() == required.len() => {
                bail!("it has no header row with the columns {}", all.join(", "))
            }
            some => bail!(
                "its header lacks {}; the columns needed are {}",
                some.join(" and "),
                required.join(", ")
            ),
        }
    }
}

/// Each record, and the line that it starts on.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (u64, csv::Result<StringRecord>)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    builder.from_reader(text.as_bytes()).into_records().map(move |record| {
        let position = record.as_ref().ok().and_then(StringRecord::position);
        // The reader's position is before any empty lines that it skipped.
        let line = position.map_or(0, |at| {
            at.line() + text.bytes().skip(at.byte() as usize).take_while(|&byte| byte == b'\n').count() as u64
        });
        (line, record)
    })
}

/// `CPU milli` and `cpu_milli` are one name.
fn column_name(cell: &str) -> String {
    cell.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn is_named(column: &str, name: &str) -> bool {
    column.bytes().eq(name.bytes().filter(|&byte| byte != b'_'))
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_MIB << 20, "it is larger than {MAX_FILE_MIB} MiB");
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
    };
    let text: Cow<str> = match &bytes[..] {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            bail!("it is a workbook or an archive; save the sheet as CSV")
        }
        [0x1f, 0x8b, ..] => bail!("it is compressed; unpack it"),
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(&bytes, u16::from_le_bytes).into(),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(&bytes, u16::from_be_bytes).into(),
        _ => str::from_utf8(&bytes)
            .map_or_else(|_| bytes.iter().map(|&byte| char::from(byte)).collect(), Cow::from),
    };
    // Byte-order marks, zero-width spaces and DOS's end of file are invisible to whoever edits the file.
    Ok(text.replace(['\u{feff}', '\u{200b}', '\u{1a}'], "").replace("\r\n", "\n").replace('\r', "\n"))
}
