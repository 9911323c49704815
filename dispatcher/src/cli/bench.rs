//! `tds bench`: measures tds against plain RabbitMQ.

use tds_bench::{
    report::Verdict,
    scenario::{Scenario, time, up_to},
};

use super::{
    Globals, print_line,
    table::{Cell, figure, table, text},
};

#[derive(clap::Args)]
#[command(subcommand_value_name = "SCENARIO", subcommand_help_heading = "Scenarios")]
pub(super) struct Args {
    #[command(subcommand)]
    scenario: Scenario,
    /// Measure this many times, and print the medians
    #[arg(long, global = true, default_value_t = 1, value_parser = up_to::<usize>(100), value_name = "N")]
    runs: usize,
    /// Reach the broker through a proxy that adds this much each way
    #[arg(long, global = true, default_value = "0s", value_parser = time, value_name = "TIME")]
    network_delay: std::time::Duration,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let report =
        args.scenario.measure(globals.given_broker()?, args.runs, args.network_delay).await?;
    print_line(match args.json {
        true => serde_json::to_string(&report)?,
        false => table(report.rows.into_iter().map(cells)).join("\n"),
    })
}

fn cells(Verdict { row, ratio, target, met }: Verdict) -> [Cell; 8] {
    [
        text("ROW", row.name),
        figure("TDS", rounded(row.tds)),
        text("UNIT", row.unit),
        figure("BASELINE", rounded(row.baseline)),
        text("OF", row.against),
        figure("RATIO", ratio.map(|ratio| rounded(ratio) + "x").unwrap_or_default()),
        text("TARGET", target),
        text("", met.map_or("", |met| if met { "met" } else { "MISSED" })),
    ]
}

/// At least three significant digits.
fn rounded(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 6.0) as usize)
}
