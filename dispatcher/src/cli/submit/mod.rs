//! `tds submit`

mod args;
mod input;
mod output;
mod refusal;

use std::{cell::Cell, pin::pin};

use anyhow::{anyhow, bail};
use futures::FutureExt;
use tds_client::{Bytes, Client, Domain, Error, Handle};
use tds_observe::words::counted;
use tokio::{sync::mpsc, task::unconstrained};

use self::input::{Body, Input};
pub(super) use self::{args::Args, output::Printer};
use super::{Globals, WrongCall};

/// With `--wait`, submitting runs about this far ahead of the first missing result.
const MAX_AWAITED: usize = 10_000;

/// A task's line of the input, and the way to its result.
type Awaited = (Option<u64>, Handle<Bytes>);

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    args.request(Bytes::new()).check().map_err(client_error)?;
    let builder =
        Client::builder(globals.broker_urls()?, &args.client).timeout(args.submit_timeout);
    let client = builder.connect().await.map_err(client_error)?;
    let submitter = Submitter {
        domain: client.domain(&args.domain)?,
        printer: Printer::new(args.json),
        submitted: Cell::new(0),
        args,
    };
    let interrupted = tds_worker::shutdown_signal()?;
    let outcome = tokio::select! {
        outcome = submitter.run() => outcome,
        refusal = refusal::of_client(globals, &submitter.args), if submitter.args.wait => Err(refusal),
        () = interrupted => {
            let confirmed = tasks(submitter.submitted.get());
            Err(anyhow!("interrupted after the broker confirmed {confirmed}; nothing is cancelled"))
        }
    };
    client.close().await;
    outcome
}

/// What the SDK refuses before sending came from the command line.
pub(super) fn client_error(error: Error) -> anyhow::Error {
    match error {
        Error::Invalid(reason) => WrongCall(reason).into(),
        other => other.into(),
    }
}

struct Submitter {
    args: Args,
    domain: Domain,
    printer: Printer,
    submitted: Cell<usize>,
}

impl Submitter {
    /// Tasks that were submitted before a broken line still get their results printed.
    async fn run(&self) -> anyhow::Result<()> {
        let (awaited, handles) = mpsc::channel(MAX_AWAITED);
        let submitting = async { anyhow::Ok(self.submit(awaited).await) };
        let (submitted, incomplete) = tokio::try_join!(submitting, self.print_results(handles))?;
        submitted?;
        if incomplete > 0 {
            bail!("{incomplete} of {} did not complete", tasks(self.submitted.get()));
        }
        Ok(())
    }

    async fn submit(&self, awaited: mpsc::Sender<Awaited>) -> anyhow::Result<()> {
        let mut input = Input::new(&self.args);
        loop {
            let bodies = input.next_batch().await.map_err(|error| match error.line {
                Some(line) => {
                    let before = tasks(self.submitted.get());
                    anyhow!("{error}. Submitted: {before} before line {line}, and none from it on")
                }
                None => error.into(),
            })?;
            if bodies.is_empty() {
                break;
            }
            let requests = bodies.iter().map(|body| self.args.request(body.bytes.clone()));
            let unconfirmed = |error| self.unconfirmed(error, &bodies);
            if self.args.wait {
                let handles = self.domain.submit_all(requests).await.map_err(unconfirmed)?;
                self.submitted.update(|count| count + handles.len());
                for (body, handle) in bodies.iter().zip(handles) {
                    awaited.send((body.line, handle)).await?;
                }
            } else {
                let receipts = self.domain.send_all(requests).await.map_err(unconfirmed)?;
                self.submitted.update(|count| count + receipts.len());
                self.printer.receipts(&receipts).await?;
            }
        }
        if self.submitted.get() == 0 {
            tracing::warn!("standard input held no task");
        }
        Ok(())
    }

    fn unconfirmed(&self, error: Error, batch: &[Body]) -> anyhow::Error {
        let (confirmed, cause) = match error {
            Error::Partial { confirmed, cause } => (confirmed, *cause),
            other => (0, other),
        };
        let line = |body: Option<&Body>| body.and_then(|body| body.line);
        let Some((first, last)) = line(batch.get(confirmed)).zip(line(batch.last())) else {
            return cause.into();
        };
        let before = tasks(self.submitted.get() + confirmed);
        let rest = match cause {
            Error::Unconfirmed { maybe_sent: false, .. } => "and none from it on".into(),
            _ => format!("perhaps lines {first} to {last}, and none after"),
        };
        anyhow!("{cause}. Submitted: {before} before line {first}, {rest}")
    }

    /// Gives the number of tasks that did not complete.
    async fn print_results(&self, mut handles: mpsc::Receiver<Awaited>) -> anyhow::Result<usize> {
        let (mut incomplete, mut unprinted) = (0, Vec::new());
        loop {
            let mut next = pin!(async {
                let (line, handle) = handles.recv().await?;
                Some(handle.finished().await.map(|finished| (line, finished)))
            });
            let at_hand = unconstrained(&mut next).now_or_never();
            if !matches!(at_hand, Some(Some(Ok(_)))) {
                output::flush(&mut unprinted).await?;
            }
            let next = match at_hand {
                Some(next) => next,
                None => next.await,
            };
            let Some((line, finished)) = next.transpose()? else { return Ok(incomplete) };
            incomplete += usize::from(!finished.is_completed());
            self.printer.add_result(line, &finished, &mut unprinted).await?;
        }
    }
}

fn tasks(count: usize) -> String {
    counted(count as u64, "task")
}
