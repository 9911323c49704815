//! Gets one question to one dispatcher, and its answer back.

use std::time::Duration;

use tds_amqp::{self as amqp, AskError, Backoff, Connection, Console, Consumer, Publisher};
use tds_wire::{
    BrokerUrls, Confirm, Message, Properties,
    control::{self, ROUND, Request, to_json},
    record::Uid,
    stored::{Answer, MESSAGE_TYPE, Question},
    topology::{self, Queue},
};
use tokio::time::{Instant, timeout, timeout_at};

use super::error::OperatorError;

const NO_DISPATCHER: &str = "no dispatcher answers: start one with `tds serve`";
const SILENCE: &str = "no dispatcher answers: see the log of `tds serve`, which must not be of an \
                       earlier version";
const ROLL_CALL_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Link {
    urls: BrokerUrls,
    session: Option<Session>,
}

struct Session {
    connection: Connection,
    publisher: Publisher,
    replies: Consumer,
    reply_queue: String,
    /// For the questions that only a pool's owner can answer.
    console: Option<Console>,
}

/// How far the tries for one question have come.
struct Progress {
    /// Every try has the same, so that a late answer to an earlier one counts.
    id: String,
    /// Whether a dispatcher may have acted on it.
    is_sent: bool,
    obstacle: String,
}

impl Link {
    pub(super) async fn open(urls: BrokerUrls) -> Result<Self, OperatorError> {
        Ok(Self { session: Some(Session::open(&urls).await?), urls })
    }

    pub(super) async fn close(&mut self) {
        if let Some(session) = self.session.take() {
            session.connection.close().await;
        }
    }

    /// Tries until `deadline`, through the loss of a dispatcher or of the connection.
    pub(super) async fn ask(
        &mut self,
        question: &Question,
        deadline: Instant,
    ) -> Result<Answer, OperatorError> {
        let mut progress =
            Progress { id: Uid::random().to_string(), is_sent: false, obstacle: SILENCE.into() };
        let outcome = timeout_at(deadline, self.keep_asking(question, &mut progress)).await;
        let error = match outcome {
            Ok(Ok(Answer::Refused(refusal))) => return Err(refusal.into()),
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error @ OperatorError::NotAllowed(_))) => return Err(error),
            Ok(Err(error)) => error,
            Err(_) => {
                // The connection may be the cause.
                self.session.take().inspect(|it| it.connection.prefer_next_node());
                OperatorError::Unavailable(progress.obstacle)
            }
        };
        let is_in_doubt = progress.is_sent && matches!(question, Question::Change { .. });
        Err(if is_in_doubt { OperatorError::InDoubt(error.to_string()) } else { error })
    }

    /// Asks once. It is `None` if the pool has no owner.
    pub(super) async fn ask_owner(
        &mut self,
        request: &Request,
    ) -> Result<Option<control::Answer>, OperatorError> {
        let mut session = self.take_session().await?;
        let mut console = match session.console.take() {
            Some(console) => console,
            None => Console::open(&session.connection).await?,
        };
        let replies = console.ask(request).await.map_err(|error| match error {
            AskError::Broker(error) => error.into(),
            other => OperatorError::Unavailable(other.to_string()),
        })?;
        self.session = Some(Session { console: Some(console), ..session });
        Ok(replies.into_iter().find_map(|reply| reply.answers.into_values().next()))
    }

    /// A session that fails, or whose caller gives up, is not put back.
    async fn take_session(&mut self) -> amqp::Result<Session> {
        match self.session.take().filter(|it| it.publisher.is_open()) {
            Some(session) => Ok(session),
            None => Session::open(&self.urls).await,
        }
    }

    async fn keep_asking(
        &mut self,
        question: &Question,
        progress: &mut Progress,
    ) -> Result<Answer, OperatorError> {
        let mut backoff = Backoff::default();
        loop {
            let mut session = self.take_session().await;
            let outcome = match &mut session {
                Ok(session) => session.try_once(question, progress).await,
                Err(error) => Err(error.clone()),
            };
            self.session =
                session.ok().filter(|_| matches!(outcome, Ok(_) | Err(amqp::Error::Unroutable(_))));
            progress.obstacle = match outcome {
                Ok(Some(Answer::Later(obstacle))) => obstacle,
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => SILENCE.into(),
                Err(amqp::Error::Unroutable(_) | amqp::Error::NotFound(_)) if !progress.is_sent => {
                    return Err(OperatorError::Unavailable(NO_DISPATCHER.into()));
                }
                Err(amqp::Error::Unroutable(_) | amqp::Error::NotFound(_)) => NO_DISPATCHER.into(),
                Err(
                    error @ (amqp::Error::AccessRefused(_)
                    | amqp::Error::Precondition(_)
                    | amqp::Error::Unusable { .. }),
                ) => return Err(error.into()),
                Err(error) => error.to_string(),
            };
            backoff.pause().await;
        }
    }
}

impl Session {
    async fn open(urls: &BrokerUrls) -> amqp::Result<Self> {
        let connection = Connection::open(urls, "tds operator").await?;
        let channel = connection.channel().await?;
        let reply_queue = channel.declare(&Queue::exclusive()).await?.name;
        let replies = channel.listen(&reply_queue).await?;
        Ok(Self {
            publisher: connection.publisher().await?,
            connection,
            replies,
            reply_queue,
            console: None,
        })
    }

    /// Each dispatcher checks a change against its own file, so only one is asked: the first to
    /// answer a roll call.
    async fn try_once(
        &mut self,
        question: &Question,
        progress: &mut Progress,
    ) -> amqp::Result<Option<Answer>> {
        let roll_call = format!("{} roll call", progress.id);
        self.send("", &Question::RollCall, &roll_call).await?;
        let dispatcher = match self.receive(&[&roll_call, &progress.id], ROLL_CALL_PATIENCE).await?
        {
            Some(Answer::Here(dispatcher)) => dispatcher,
            late_or_none => return Ok(late_or_none),
        };
        let was_sent = std::mem::replace(&mut progress.is_sent, true);
        self.send(&dispatcher, question, &progress.id).await?;
        let answer = self.receive(&[&progress.id], ROUND).await?;
        progress.is_sent = was_sent || !matches!(answer, Some(Answer::Later(_)));
        Ok(answer)
    }

    async fn send(&self, dispatcher: &str, question: &Question, id: &str) -> amqp::Result<()> {
        let is_change = matches!(question, Question::Change { .. });
        let properties = Properties {
            kind: Some(MESSAGE_TYPE.into()),
            correlation_id: Some(id.into()),
            reply_to: Some(self.reply_queue.clone()),
            user_id: is_change.then(|| self.connection.user().into()),
            expiration: Some(ROUND.as_millis().to_string()),
            ..Properties::default()
        };
        let message = Message::new(topology::COMMANDS, dispatcher, properties, to_json(question));
        match self.publisher.confirm(message).await? {
            Confirm::Returned => Err(amqp::Error::Unroutable(topology::COMMANDS.into())),
            Confirm::Stored | Confirm::Refused => Ok(()),
        }
    }

    async fn receive(&mut self, ids: &[&str], patience: Duration) -> amqp::Result<Option<Answer>> {
        let receiving = async {
            loop {
                let Message { properties, body, .. } = self.replies.receive().await?.message;
                if properties.correlation_id.is_some_and(|id| ids.contains(&id.as_str()))
                    && let Ok(answer) = serde_json::from_slice(&body)
                {
                    return Ok(Some(answer));
                }
            }
        };
        timeout(patience, receiving).await.unwrap_or(Ok(None))
    }
}
