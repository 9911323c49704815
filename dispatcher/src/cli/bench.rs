//! `tds bench`: measures tds against plain RabbitMQ.

use std::io::{self, Write};

use tds_bench::{
    report::Verdict,
    scenario::{Scenario, up_to},
};

use super::{
    Globals,
    table::{Column, table},
};

#[derive(clap::Args)]
#[command(subcommand_value_name = "SCENARIO", subcommand_help_heading = "Scenarios")]
pub(super) struct Args {
    #[command(subcommand)]
    scenario: Scenario,
    /// Measure this many times, and print the medians
    #[arg(long, global = true, default_value_t = 1, value_parser = up_to::<usize>(100), value_name = "N")]
    runs: usize,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let report = args.scenario.measure(globals.given_broker()?, args.runs).await?;
    let text = if args.json {
        serde_json::to_string(&report)?
    } else {
        let columns = [
            Column::Text("ROW"),
            Column::Figure("TDS"),
            Column::Text("UNIT"),
            Column::Figure("BASELINE"),
            Column::Text("OF"),
            Column::Figure("RATIO"),
            Column::Text("TARGET"),
            Column::Text(""),
        ];
        table(columns, report.rows.into_iter().map(cells)).join("\n")
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn cells(Verdict { row, ratio, target, met }: Verdict) -> [String; 8] {
    [
        row.name,
        figure(row.tds),
        row.unit.to_owned(),
        figure(row.baseline),
        row.against.to_owned(),
        ratio.map(|ratio| format!("{}x", figure(ratio))).unwrap_or_default(),
        target,
        met.map_or("", |met| if met { "met" } else { "MISSED" }).to_owned(),
    ]
}

/// At least three significant digits.
fn figure(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize)
}
