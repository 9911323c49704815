//! Text for a person's terminal.

use std::io::{self, IsTerminal, Write};

use super::WrongCall;

/// Unlike `println!`, it does not panic if the reader has left.
pub(crate) fn print_line(text: impl AsRef<str>) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", text.as_ref())?)
}

/// `text` on one line, with nothing in it that a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || steers_layout(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Unicode's own line breaks, and the marks that reorder the text around them.
fn steers_layout(character: char) -> bool {
    matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Fails with `refusal` unless a person at a terminal answers yes.
pub(crate) fn confirm(question: &str, refusal: &'static str) -> anyhow::Result<()> {
    if !io::stdin().is_terminal() {
        let refusal = format!("{refusal}: there is no terminal to ask on, so add --yes");
        return Err(WrongCall(refusal).into());
    }
    eprint!("{} [y/N] ", printable(question));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    anyhow::ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), refusal);
    Ok(())
}
