//! `tds demo`: fairness, live.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use crossterm::{
    cursor::MoveToPreviousLine,
    queue,
    style::Stylize,
    terminal::{Clear, ClearType, DisableLineWrap, EnableLineWrap},
};
use tds_bench::{
    demo::{self, Frame, Pace, SLOTS, Standing, TENANTS, Tenant},
    scenario::up_to,
};

use super::{
    Globals,
    table::{figure, table, text},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// End with a summary after this many seconds [default: on Ctrl-C]
    #[arg(long, value_parser = up_to::<u64>(86_400), value_name = "N")]
    seconds: Option<u64>,
}

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let mut screen = Screen { is_terminal: io::stdout().is_terminal(), drawn: None };
    let time = args.seconds.map(Duration::from_secs);
    let summary = demo::run(globals.given_broker()?, time, |frame| {
        let title = format!("After {} s. Ctrl-C ends the demo.", frame.elapsed.as_secs());
        Ok(screen.draw(&title, frame)?)
    })
    .await?;
    screen.draw(&format!("Summary of {} s", summary.elapsed.as_secs()), &summary)?;
    let [tds, fifo] =
        [&summary.with_tds, &summary.with_fifo].map(|[.., quiet]| wait(quiet, summary.elapsed));
    Ok(writeln!(
        io::stdout(),
        "The quiet tenant's median wait was {tds} with tds, and {fifo} without."
    )?)
}

/// On a terminal each frame replaces the last. Elsewhere it follows it.
struct Screen {
    is_terminal: bool,
    /// The lines of the last frame.
    drawn: Option<u16>,
}

impl Screen {
    fn draw(&mut self, title: &str, frame: &Frame) -> io::Result<()> {
        let mut out = Vec::new();
        match self.drawn {
            None => introduce(&mut out, frame)?,
            Some(lines) if self.is_terminal => {
                queue!(out, MoveToPreviousLine(lines), Clear(ClearType::FromCursorDown))?;
            }
            Some(_) => {}
        }
        let lines = [vec![title.to_owned()], standings(frame), vec![String::new()]].concat();
        self.drawn = Some(lines.len() as u16);
        for line in lines {
            if !self.is_terminal {
                writeln!(out, "{line}")?;
                continue;
            }
            // A wrapped line would throw the count of lines off.
            let styled =
                if line.starts_with("quiet") { line.bold().green() } else { line.stylize() };
            queue!(out, DisableLineWrap)?;
            writeln!(out, "{styled}")?;
            queue!(out, EnableLineWrap)?;
        }
        io::stdout().write_all(&out)?;
        io::stdout().flush()
    }
}

fn introduce(out: &mut impl Write, frame: &Frame) -> io::Result<()> {
    writeln!(out, "\nThree tenants share {SLOTS} worker slots:")?;
    for Tenant { name, job, pace } in &TENANTS {
        match pace {
            Pace::Backlog(tasks) => {
                writeln!(
                    out,
                    "  {name}  floods them: it keeps {tasks} tasks of {:?} queued",
                    job.run
                )
            }
            Pace::PerSecond(rate) => {
                writeln!(out, "  {name}  sends {rate} tasks of {:?} a second", job.run)
            }
        }?;
    }
    writeln!(
        out,
        "The same load runs twice: through tds, and through a plain FIFO queue.\n\
         WAIT is the median time until a task starts. SHARE is of the workers' time.\n\
         Web page: http://{}/\n",
        frame.address
    )
}

fn standings(frame: &Frame) -> Vec<String> {
    let sides = frame.with_tds.iter().zip(&frame.with_fifo);
    let rows = TENANTS.iter().zip(sides).map(|(tenant, (tds, fifo))| {
        [
            text("TENANT", tenant.name),
            figure("WAIT WITH TDS", wait(tds, frame.elapsed)),
            figure("SHARE", format!("{:.0}%", tds.share)),
            figure("DONE", tds.done),
            text("|", "|"),
            figure("WAIT WITHOUT", wait(fifo, frame.elapsed)),
            figure("SHARE", format!("{:.0}%", fifo.share)),
            figure("DONE", fifo.done),
        ]
    });
    table(rows)
}

fn wait(standing: &Standing, elapsed: Duration) -> String {
    match standing.wait {
        Some(wait) if wait.as_secs() == 0 => format!("{} ms", wait.as_millis()),
        Some(wait) => format!("{:.1} s", wait.as_secs_f64()),
        None if elapsed.as_secs() == 0 => "-".to_owned(),
        None => format!("over {} s", elapsed.as_secs()),
    }
}
