//! `tds dev`: a broker, a dispatcher and the page, for developing an application.

use std::{
    io::{self, IsTerminal, Write},
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use tds_config::Config;
use tds_dev_broker::PrivateBroker;
use tds_wire::BrokerUrls;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use super::{Globals, health, printable, serve};
use crate::serve::{ApiAddress, Ports};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Keep tasks and all other data in this folder [default: delete them at the end]
    folder: Option<PathBuf>,
    /// RabbitMQ's port, or 0 for any [default: the folder's last or 5672 if free, else any]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The page's address [default: the file's, else 127.0.0.1:7420 if free, else any port]
    #[arg(long, env = "TDS_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Also end when standard input does, and so with the program that started this one
    #[arg(long)]
    end_with_stdin: bool,
}

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    // Mistakes in the call show before the broker's slow start.
    let (config, watcher) = serve::watch_config(globals)?;
    let main = open_port(&args, &config).await?;
    let page = health::reachable(main.local_addr()?);
    end_with_caller(args.end_with_stdin)?;
    if io::stderr().is_terminal() {
        eprintln!("Starting RabbitMQ, which takes a few seconds.");
    }

    let mut broker = PrivateBroker::for_development(args.folder.as_deref(), args.port).await?;
    let ports = Ports { main, api: None, tls: None, loopback_users: vec!["guest".into()] };
    let dispatching =
        crate::serve::run(config, watcher, broker.url().parse()?, ApiAddress::GUESSED, ports);
    let text = announcement(broker.url(), page, args.folder.as_deref(), globals);
    let announcing = async {
        while health::check(page).await.is_err() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        // A reader that wants only the first line may leave at once.
        let _ = io::stdout().write_all(text.as_bytes());
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = dispatching => outcome,
        never = announcing => never,
        failure = broker.failure() => return Err(failure).context("the broker has ended"),
    };
    if args.folder.is_some() {
        tokio::select! {
            stopped = broker.stop() => stopped?,
            _ = tokio::signal::ctrl_c() => {}
        }
    }
    outcome
}

async fn open_port(args: &Args, config: &Config) -> anyhow::Result<TcpListener> {
    if let Some(address) = args.listen.or(config.listen) {
        return serve::bind(address, "--listen").await;
    }
    let any = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    Ok(TcpListener::bind(&[health::DEFAULT_LISTEN, any][..]).await?)
}

/// Turns the end of standard input, and the closing of the terminal, into SIGTERM.
fn end_with_caller(watches_stdin: bool) -> io::Result<()> {
    let terminate = || kill(nix::unistd::Pid::this(), Signal::SIGTERM);
    if watches_stdin {
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            terminate()
        });
    }
    // With a configuration, SIGHUP would only reload it, and the broker would stay for ever.
    if io::stderr().is_terminal() {
        let mut hangups = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            hangups.recv().await;
            terminate()
        });
    }
    Ok(())
}

/// Programs read the first two lines.
fn announcement(url: &str, page: SocketAddr, folder: Option<&Path>, globals: &Globals) -> String {
    let has_default = globals.broker_urls().is_ok_and(|default| {
        url.parse::<BrokerUrls>().is_ok_and(|own| own.to_string() == default.to_string())
    });
    let usage = match has_default {
        true => "Commands, clients and workers find this broker with no further setting.".into(),
        false => format!("For commands, clients and workers: export TDS_BROKER={url}"),
    };
    let data = match folder {
        Some(folder) => format!("Its data stays in {}.", printable(&folder.to_string_lossy())),
        None => "Its data is then deleted; `tds dev FOLDER` keeps it.".into(),
    };
    format!(
        "{url}\nWeb page: http://{page}/\n\n\
         To make changes on the page, sign in as guest, with the password guest.\n\
         {usage}\nCtrl-C ends tds dev. {data}\n"
    )
}
