//! Columns of text for a terminal.

use super::printable;

const GAP: &str = "  ";

#[derive(Clone, Copy)]
pub(crate) enum Column {
    /// Aligned to the left.
    Text(&'static str),
    /// Aligned to the right.
    Figure(&'static str),
}

/// The heading and the rows, or nothing if there are no rows.
pub(crate) fn table<const N: usize>(
    columns: [Column; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let heading = columns.map(|(Column::Text(title) | Column::Figure(title))| title.to_owned());
    let mut cells = vec![heading];
    cells.extend(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    if cells.len() == 1 {
        return Vec::new();
    }
    let widths: [usize; N] = std::array::from_fn(|index| {
        cells.iter().map(|row| row[index].chars().count()).max().unwrap_or_default()
    });
    let line = |row: &[String; N]| {
        let padded =
            row.iter().zip(columns).zip(widths).map(|((cell, column), width)| match column {
                Column::Text(_) => format!("{cell:<width$}"),
                Column::Figure(_) => format!("{cell:>width$}"),
            });
        padded.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    };
    cells.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_line_up_and_cannot_steer_the_terminal() {
        let rows = [["é\x1b", "5"], ["a", "1200"]].map(|row| row.map(String::from));
        let lines = table([Column::Text("HOST"), Column::Figure("N")], rows);
        assert_eq!(lines, ["HOST        N", "é\\u{1b}     5", "a        1200"]);
    }
}
