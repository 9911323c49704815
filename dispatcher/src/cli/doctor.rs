//! `tds doctor`: each pool's bottleneck, the figures behind the verdict, and the remedy.

use serde::Serialize;
use tds_observe::report::{Diagnosis, Overview};
use tds_wire::Name;

use super::{Globals, print_line, printable, status};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this pool
    pool: Option<Name>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Findings<'a> {
    pools: Vec<Finding<'a>>,
    problems: &'a [String],
}

#[derive(Serialize)]
struct Finding<'a> {
    pool: &'a Name,
    #[serde(flatten)]
    diagnosis: &'a Diagnosis,
}

pub(super) async fn run(globals: &Globals, Args { pool, json }: Args) -> anyhow::Result<()> {
    let scope = status::Args { pool, domain: None, usage: false, json };
    let Overview { pools, problems, .. } = scope.look_once(globals, "doctor").await?;
    let pools =
        pools.iter().map(|pool| Finding { pool: &pool.status.pool, diagnosis: &pool.diagnosis });
    let findings = Findings { pools: pools.collect(), problems: &problems };
    let text = if json { serde_json::to_string(&findings)? } else { findings.to_text() };
    print_line(text)
}

impl Findings<'_> {
    fn to_text(&self) -> String {
        let problems =
            self.problems.iter().map(|problem| format!("Problem: {}", printable(problem)));
        let paragraphs: Vec<_> = problems.chain(self.pools.iter().map(Finding::to_text)).collect();
        if paragraphs.is_empty() {
            status::tables::NO_POOLS.into()
        } else {
            paragraphs.join("\n\n")
        }
    }
}

impl Finding<'_> {
    fn to_text(&self) -> String {
        let Diagnosis { bottleneck, evidence, advice, notes, .. } = self.diagnosis;
        let mut lines = vec![
            format!("Pool {}", self.pool),
            format!("  Bottleneck  {}", bottleneck.as_str()),
            format!("  Evidence    {}", printable(evidence)),
            format!("  Advice      {}", printable(advice)),
        ];
        lines.extend(notes.iter().map(|note| format!("  Note        {}", printable(note))));
        lines.join("\n")
    }
}
