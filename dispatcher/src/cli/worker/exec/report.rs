//! The file in which a program may report a cost, its progress and checkpoints, and ask for holds.

use std::{
    convert::Infallible,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use tds_worker::{Context, Hold, Uid};

const MAX_BYTES: u64 = 16 << 20;
/// While the program runs, only so much of the file's end is read. The largest checkpoint fits.
const TAIL_BYTES: u64 = 64 << 10;
const READ_EVERY: Duration = Duration::from_millis(250);

/// Only the program creates it. It is read when this is dropped, so it counts however the run ends.
pub(super) struct ReportFile {
    path: PathBuf,
    cx: Context,
}

impl ReportFile {
    pub(super) fn new(cx: Context) -> Self {
        Self { path: std::env::temp_dir().join(format!("tds-report-{}", Uid::random())), cx }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Passes on progress and checkpoints while the program runs. A wrong line is logged at its end.
    pub(super) async fn follow(&self) -> Infallible {
        loop {
            tokio::time::sleep(READ_EVERY).await;
            let tail = self.tail().unwrap_or_default();
            let whole_lines = tail.rsplit_once('\n').map_or("", |(whole, _)| whole);
            for name in ["progress", "checkpoint"] {
                let is_wanted = |line: &&str| parts(line).is_some_and(|(it, _)| it == name);
                if let Some(line) = lines(whole_lines).rfind(is_wanted) {
                    let _ = apply_line(line, &self.cx);
                }
            }
        }
    }

    /// From the start of a line.
    fn tail(&self) -> Option<String> {
        let size = fs::symlink_metadata(&self.path).ok().filter(|it| it.is_file())?.len();
        let (mut file, mut bytes) = (File::open(&self.path).ok()?, Vec::new());
        let start = file.seek(SeekFrom::Start(size.saturating_sub(TAIL_BYTES))).ok()?;
        file.take(TAIL_BYTES).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        Some(if start > 0 { text.split_once('\n')?.1 } else { &text }.to_owned())
    }

    fn take(&self) -> anyhow::Result<String> {
        let kind = match fs::symlink_metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(String::new()),
            other => other?,
        };
        let file = kind.is_file().then(|| File::open(&self.path));
        fs::remove_file(&self.path)?;
        ensure!(kind.len() <= MAX_BYTES, "it has more than {MAX_BYTES} bytes");
        let mut text = String::new();
        file.context("it is not a plain file")??.take(MAX_BYTES).read_to_string(&mut text)?;
        Ok(text)
    }
}

impl Drop for ReportFile {
    fn drop(&mut self) {
        match self.take() {
            Ok(text) => apply(&text, &self.cx),
            Err(error) => tracing::warn!(%error, "ignored the file in TDS_REPORT"),
        }
    }
}

fn lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty())
}

fn parts(line: &str) -> Option<(&str, &str)> {
    line.split_once('=').map(|(name, value)| (name.trim(), value.trim()))
}

fn apply(text: &str, cx: &Context) {
    for line in lines(text) {
        if let Err(error) = apply_line(line, cx) {
            tracing::warn!(line, %error, "ignored a line of the file in TDS_REPORT");
        }
    }
}

fn apply_line(line: &str, cx: &Context) -> anyhow::Result<()> {
    match parts(line) {
        Some(("progress", text)) => cx.report_progress(text),
        Some(("checkpoint", text)) => cx.save_checkpoint(text.to_owned())?,
        Some(("cost", units)) => cx.report_cost(units.parse().unwrap_or(f64::NAN))?,
        Some(("hold", value)) => {
            let (what, time) = value.split_once(' ').unwrap_or((value, ""));
            let what = Hold::parse(what).context("a hold is of key, domain or pool")?;
            let time = tds_config::parse_duration(time.trim());
            cx.hold(what, time.context("a hold needs a duration, as in hold=key 30s")?);
        }
        _ => bail!(
            "write cost=UNITS, progress=TEXT, checkpoint=TEXT, or hold=key|domain|pool DURATION"
        ),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_good_lines_of_a_report_count_and_the_file_is_removed() {
        let cx = Context::for_test();
        let report = ReportFile::new(cx.clone());
        let path = report.path().to_owned();
        let text = "\u{feff}cost = 12.5\r\n\r\ncost=-1\nhold=key 1m 30s\nhold=all 1s\nhold=pool";
        fs::write(&path, text).unwrap();
        drop(report);
        assert_eq!(cx.reported_cost(), Some(12.5));
        assert_eq!(cx.holds(), [(Hold::Key, Duration::from_secs(90))]);
        assert!(!path.exists());
    }
}
