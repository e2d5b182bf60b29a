//! Draws the view as a table with bars.

use aliquot_limits::MIB;
use aliquot_node::report::Parking;

use super::view::{Amounts, CardView, ContainerView, View};
use crate::output::printable;

const MEMORY_BAR: u64 = 16;
const SHARE_BAR: u64 = 10;
const HEADER: [&str; 9] =
    ["NODE, CARD, POD", "MEMORY (MiB)", "USED", "GRANTED", "OF", "SHARE (%)", "USED", "GRANTED", ""];
const RIGHT_ALIGNED: [bool; 9] = [false, false, true, true, true, false, true, true, false];

type Row = [String; 9];

pub fn render(view: &View) -> String {
    if view.nodes.is_empty() {
        return "No node offers cards. `aliquot doctor` says why.\n".into();
    }
    let mut rows = vec![HEADER.map(String::from)];
    for node in &view.nodes {
        let mut row = Row::default();
        (row[0], row[8]) = (node.name.clone(), node.problem.clone().unwrap_or_default());
        rows.push(row);
        for card in &node.cards {
            rows.push(card_row(card));
            rows.extend(card.containers.iter().map(|container| container_row(container, card)));
        }
    }
    align(&rows) + "\n█ used  ▒ granted, not used  · the rest of the card\n"
}

fn card_row(card: &CardView) -> Row {
    let outside = (card.outside_mib > 0).then(|| format!("{} MiB used outside any grant", card.outside_mib));
    let notes = card.closed.iter().cloned().chain(outside).collect();
    let mut row = row(format!("  {} {}", card.index, card.model), &card.amounts, card.memory_mib, notes);
    row[4] = card.memory_mib.to_string();
    row
}

fn container_row(container: &ContainerView, card: &CardView) -> Row {
    let refusals = container.refusals.filter(|&count| count > 0).map(|count| format!("{count} refused"));
    let notes = container
        .violations
        .iter()
        .map(|kind| kind.name().into())
        .chain(refusals)
        .chain(container.parking.map(parking_note))
        .collect();
    let name = format!("    {}/{} {}", container.namespace, container.pod, container.container);
    row(name, &container.amounts, card.memory_mib, notes)
}

fn parking_note(parking: Parking) -> String {
    let parked = format!("{} MiB parked", parking.parked_bytes / MIB);
    match parking.wakes {
        0 => parked,
        wakes => format!("{parked}, wakes: {wakes} of {:.2} s", parking.wake_seconds / wakes as f64),
    }
}

fn row(name: String, amounts: &Amounts, card_mib: u32, notes: Vec<String>) -> Row {
    let used_share = amounts.used_share.map(u64::from);
    let known = |amount: Option<u64>| amount.map_or("-".into(), |amount| amount.to_string());
    [
        name,
        bar(amounts.used_mib.unwrap_or(0), amounts.granted_mib.into(), card_mib.into(), MEMORY_BAR),
        known(amounts.used_mib),
        amounts.granted_mib.to_string(),
        String::new(),
        bar(used_share.unwrap_or(0), amounts.granted_share.into(), 100, SHARE_BAR),
        known(used_share),
        amounts.granted_share.to_string(),
        notes.join(", "),
    ]
}

/// Rounds up, so that a small amount shows.
fn bar(used: u64, granted: u64, whole: u64, width: u64) -> String {
    let cells = |amount: u64| amount.saturating_mul(width).div_ceil(whole.max(1));
    let symbol = |cell| {
        if cell < cells(used) {
            '█'
        } else if cell < cells(granted) {
            '▒'
        } else {
            '·'
        }
    };
    (0..width).map(symbol).collect()
}

fn align(rows: &[Row]) -> String {
    let widths: [usize; 9] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &Row| {
        let cells = row.iter().zip(widths).zip(RIGHT_ALIGNED);
        let cells = cells.map(
            |((cell, width), right)| if right { format!("{cell:>width$}") } else { format!("{cell:width$}") },
        );
        printable(cells.collect::<Vec<_>>().join("  ").trim_end()) + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use crate::top::view::tests::example;

    #[test]
    fn draws_nodes_cards_and_containers() {
        let table = super::render(&example(None));
        assert!(table == include_str!("../../fixtures/top.txt"), "the table is now:\n{table}");
    }
}
