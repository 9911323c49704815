//! Columns of text for a terminal.

use std::fmt::Display;

use unicode_width::UnicodeWidthStr;

use super::printable;

const GAP: &str = "  ";
/// Stands in a cell that has no value.
pub(crate) const NONE: &str = "-";

/// A value with the title of its column, so that the two are written side by side.
pub(crate) struct Cell {
    title: &'static str,
    text: String,
    is_figure: bool,
}

/// A cell that is aligned to the left.
pub(crate) fn text(title: &'static str, value: impl Display) -> Cell {
    Cell { title, text: printable(&value.to_string()), is_figure: false }
}

/// A cell that is aligned to the right.
pub(crate) fn figure(title: &'static str, value: impl Display) -> Cell {
    Cell { is_figure: true, ..text(title, value) }
}

pub(crate) fn or_none(value: Option<impl Display>) -> String {
    value.map_or(NONE.into(), |value| value.to_string())
}

/// The heading and the rows, or nothing if there are no rows.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [Cell; N]>) -> Vec<String> {
    let mut rows: Vec<_> = rows.into_iter().collect();
    let Some(first) = rows.first() else { return Vec::new() };
    let heading = first.each_ref().map(|cell| Cell { text: cell.title.into(), ..*cell });
    rows.insert(0, heading);
    let widths: [usize; N] = std::array::from_fn(|index| {
        rows.iter().map(|row| row[index].text.width()).max().unwrap_or_default()
    });
    let line = |row: &[Cell; N]| {
        let padded = row.iter().zip(widths).map(|(Cell { text, is_figure, .. }, width)| {
            let padding = " ".repeat(width - text.width());
            if *is_figure { padding + text } else { format!("{text}{padding}") }
        });
        padded.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_line_up_and_cannot_steer_the_terminal() {
        let rows =
            [("é\x1b", 5), ("a", 1200)].map(|(host, n)| [text("HOST", host), figure("N", n)]);
        assert_eq!(table(rows), ["HOST        N", "é\\u{1b}     5", "a        1200"]);
    }

    #[test]
    fn a_wide_character_takes_two_columns() {
        let rows = [("東京", 5), ("a", 7)].map(|(domain, n)| [text("D", domain), figure("N", n)]);
        assert_eq!(table(rows), ["D     N", "東京  5", "a     7"]);
    }
}
