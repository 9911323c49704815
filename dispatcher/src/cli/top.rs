//! `tds top`: the tables of `tds status`, live.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use crossterm::{
    cursor,
    event::{self, Event, KeyCode, KeyModifiers},
    execute, queue,
    style::{Print, Stylize},
    terminal::{self, Clear, ClearType},
};
use tds_observe::{OverviewReader, report::Overview, words::counted};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    time::sleep,
};
use unicode_width::UnicodeWidthChar;

use super::{
    Globals, printable,
    status::{Args, PATIENCE, tables},
};

const REFRESH: Duration = Duration::from_secs(1);

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let mut reader = OverviewReader::new(globals.broker_urls()?, "tds top");
    // A wrong broker or pool ends the command. Later failures are shown, and waited out.
    let first = args.overview(&mut reader, PATIENCE).await?;
    let (frames, shown) = watch::channel(frame(&first, &args)?);
    let refresh = async {
        loop {
            sleep(REFRESH).await;
            frames.send_replace(match args.overview(&mut reader, Duration::ZERO).await {
                Ok(overview) => frame(&overview, &args)?,
                Err(error) if args.json => {
                    vec![serde_json::json!({ "error": error.to_string() }).to_string()]
                }
                Err(error) => vec![printable(&format!("tds top: {error}"))],
            });
        }
    };
    let mut terminated = signal(SignalKind::terminate())?;
    let is_interactive = io::stdout().is_terminal() && !args.json;
    tokio::select! {
        failure = refresh => failure,
        end = browse(shown.clone()), if is_interactive => Ok(end?),
        end = stream(shown), if !is_interactive => Ok(end?),
        _ = terminated.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    }
}

fn frame(overview: &Overview, args: &Args) -> serde_json::Result<Vec<String>> {
    if args.json {
        return Ok(vec![serde_json::to_string(overview)?]);
    }
    let title = format!(
        "tds top: {} on {}",
        counted(overview.pools.len() as u64, "pool"),
        counted(overview.dispatchers.len() as u64, "dispatcher")
    );
    Ok([vec![title, String::new()], tables::lines(overview, args.usage), vec![String::new()]]
        .concat())
}

/// Into a pipe or file, one frame follows another.
async fn stream(mut frames: watch::Receiver<Vec<String>>) -> io::Result<()> {
    loop {
        writeln!(io::stdout(), "{}", frames.borrow_and_update().join("\n"))?;
        if frames.changed().await.is_err() {
            return Ok(());
        }
    }
}

async fn browse(mut frames: watch::Receiver<Vec<String>>) -> io::Result<()> {
    let screen = Screen::enter()?;
    let mut events = terminal_events();
    let mut first_line = 0;
    loop {
        let page = screen.draw(&frames.borrow_and_update(), &mut first_line)?;
        let event = tokio::select! {
            _ = frames.changed() => continue,
            event = events.recv() => event,
        };
        let key = match event {
            Some(Event::Key(key)) => key,
            Some(_) => continue,
            None => return Ok(()),
        };
        first_line = match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
            KeyCode::Up | KeyCode::Char('k') => first_line.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => first_line + 1,
            KeyCode::PageUp => first_line.saturating_sub(page),
            KeyCode::PageDown | KeyCode::Char(' ') => first_line + page,
            _ => first_line,
        };
    }
}

fn terminal_events() -> mpsc::Receiver<Event> {
    let (sender, receiver) = mpsc::channel(16);
    std::thread::spawn(move || {
        while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
    });
    receiver
}

/// The terminal, taken over until this is dropped.
struct Screen(());

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self(());
        execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide)?;
        Ok(screen)
    }

    /// Keeps `first_line` within the text, and returns how many lines fit.
    fn draw(&self, lines: &[String], first_line: &mut usize) -> io::Result<usize> {
        let (width, height) = terminal::size()?;
        let page = usize::from(height.saturating_sub(1));
        *first_line = lines.len().saturating_sub(page).min(*first_line);
        let mut out = io::stdout().lock();
        for row in 0..height.saturating_sub(1) {
            let line = lines.get(*first_line + usize::from(row)).map_or("", String::as_str);
            let mut columns = 0;
            let fits = |character: &char| {
                columns += character.width().unwrap_or(0);
                columns <= width.into()
            };
            let visible: String = line.chars().take_while(fits).collect();
            queue!(out, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine), Print(visible))?;
        }
        let help = " q quits, arrows scroll ".reverse();
        execute!(
            out,
            cursor::MoveTo(0, height.saturating_sub(1)),
            Clear(ClearType::CurrentLine),
            Print(help)
        )?;
        Ok(page)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
