//! Text for a person's terminal.

/// `text` on one line, with nothing in it that a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Fails with `refusal` unless the answer is yes.
pub(crate) fn confirm(question: &str, refusal: &'static str) -> anyhow::Result<()> {
    eprint!("{question} [y/N] ");
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    anyhow::ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), refusal);
    Ok(())
}
