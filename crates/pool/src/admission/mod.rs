//! Reads what a client sent. Whatever the bytes, the answer is tasks, cancels, questions and rejections.

mod properties;
mod questions;
mod reply_to;

use bytes::Bytes;
use rand::{Rng, RngExt};
use tds_config::PoolSettings;
use tds_scheduler::Micros;
use tds_wire::{
    Action, DomainName, MAX_PROPERTIES, Message, Name, Priority, Properties, Route, TaskOptions,
    header, mixed, pack,
    record::{Cancel, Finished, InboundKind, MAX_ERROR, Status, Submission, Task, Uid},
    topology, truncate,
};

const MAX_ID: usize = 255;

#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    /// The exchange `tds.tasks`.
    Exchange,
    /// It came through `tds.tasks` too, but its `expiration` ran out before it was read.
    Expired,
    /// A client's own queue, which is read as this domain.
    Queue(&'a DomainName),
}

/// The last properties in a pack, and what they say. The next task mostly has the same.
type LastOptions = Option<(Bytes, Result<TaskOptions, String>)>;

pub struct Admission<'a, R> {
    pub pool: &'a Name,
    pub settings: &'a PoolSettings,
    pub origin: Origin<'a>,
    pub now: Micros,
    pub random: &'a mut R,
}

impl<R: Rng> Admission<'_, R> {
    /// Every record is a `Task`, a `Cancel`, `Asked` or `Rejected`.
    pub fn read(&mut self, message: &Message) -> Vec<InboundKind> {
        let mut last = None;
        if !self.is_mixed(message) {
            return self.read_one_domain(message, &mut last);
        }
        let mut records = Vec::new();
        let read_part = |part: &Message| {
            // Only in a passthrough pool does the verdict on properties depend on the domain.
            last.take_if(|_| self.settings.passthrough_queue.is_some());
            records.extend(self.read_one_domain(part, &mut last));
        };
        match mixed::for_each_part(message, read_part) {
            Ok(()) => records,
            Err(error) => vec![InboundKind::Rejected(self.reject(message, &error.to_string()))],
        }
    }

    /// A client's own queue is read as one domain, whatever has been bound to it.
    fn is_mixed(&self, message: &Message) -> bool {
        !matches!(self.origin, Origin::Queue(_)) && mixed::is_mixed(message)
    }

    fn read_one_domain(&mut self, message: &Message, last: &mut LastOptions) -> Vec<InboundKind> {
        let (domain, action) = match self.route(message) {
            Ok(route) => route,
            Err(rejection) => return vec![InboundKind::Rejected(*rejection)],
        };
        let read = match action {
            Action::Cancel => self.cancel(message, &domain),
            Action::Find | Action::Start => self.question(message, &domain, action),
            Action::Submit(priority) => self.tasks(message, &domain, priority, last),
        };
        read.unwrap_or_else(|reason| vec![InboundKind::Rejected(self.reject(message, &reason))])
    }

    /// Refuses a message that has no pool to go to. Each task of a pack gets a rejection of its own.
    pub fn reject_each(&mut self, message: &Message, reason: &str) -> Vec<Finished> {
        let mut whole = self.reject(message, reason);
        if dead_lettered_by_client(&message.properties).is_some() {
            whole.task.domain.clear();
            whole.task.reply_to.clear();
        }
        let submissions =
            pack::is_pack(&message.properties).then(|| pack::unpack(&message.body).ok());
        let Some(submissions) = submissions.flatten() else { return vec![whole] };
        let reject = |Submission { uid, id: given_id, properties, body, packed_result }| {
            let task =
                Task { uid, given_id, properties, body, packed_result, ..whole.task.clone() };
            self.rejection(task, message.routing_key.clone(), reason)
        };
        submissions.into_iter().map(reject).collect()
    }

    /// Refuses the whole message.
    pub fn reject(&mut self, message: &Message, reason: &str) -> Finished {
        let domain = match self.origin {
            Origin::Queue(domain) => Some(domain.clone()),
            _ => Route::domain_of(&message.routing_key),
        };
        let properties = message.properties.encode().ok();
        let lacks_properties =
            properties.is_none() || message.properties.headers.contains(header::MALFORMED);
        let task = Task {
            uid: self.new_uid(),
            given_id: id_of(&message.properties).to_owned(),
            properties: properties.unwrap_or_default(),
            body: message.body.clone(),
            ..self.envelope(message, domain.as_deref().unwrap_or_default())
        };
        let key = match self.origin {
            Origin::Queue(_) => task.routing_key(self.pool),
            _ => message.routing_key.clone(),
        };
        let mut rejection = self.rejection(task, key, reason);
        rejection.is_partial |= lacks_properties;
        rejection
    }

    fn route(&mut self, message: &Message) -> Result<(DomainName, Action), Box<Finished>> {
        if let Origin::Queue(domain) = self.origin {
            return Ok((domain.clone(), Action::Submit(Priority::Default)));
        }
        if let Some(queue) = dead_lettered_by_client(&message.properties) {
            let reason = format!(
                "it was dead-lettered by the client's queue {queue:?}, which could pose as any domain"
            );
            let mut rejection = self.reject(message, &reason);
            // The domain in the key did not send this, and must not find it among its own.
            rejection.task.domain.clear();
            rejection.task.reply_to.clear();
            return Err(Box::new(rejection));
        }
        match message.routing_key.parse::<Route>() {
            Ok(route) if route.pool == *self.pool => Ok((route.domain, route.action)),
            Ok(route) => {
                let reason =
                    format!("it is a CC or BCC copy of a task for the pool {}", route.pool);
                let mut rejection = self.reject(message, &reason);
                // The original gets the one result.
                rejection.task.reply_to.clear();
                Err(Box::new(rejection))
            }
            Err(error) => Err(Box::new(self.reject(message, &error.to_string()))),
        }
    }

    fn cancel(&self, message: &Message, domain: &DomainName) -> Result<Vec<InboundKind>, String> {
        let id = id_of(&message.properties);
        if id.is_empty() || !message.body.is_empty() {
            return Err(
                "a cancel is an empty message with the task's id as its correlation_id".into()
            );
        }
        Ok(match self.origin {
            Origin::Expired => Vec::new(),
            _ => {
                vec![InboundKind::Cancel(Cancel { domain: domain.to_string(), id: id.to_owned() })]
            }
        })
    }

    fn tasks(
        &mut self,
        message: &Message,
        domain: &DomainName,
        priority: Priority,
        last: &mut LastOptions,
    ) -> Result<Vec<InboundKind>, String> {
        let properties = &message.properties;
        if properties.headers.contains(header::MALFORMED) {
            return Err("its properties cannot be read: text in them is not UTF-8, or the headers are nested too deeply or too large".into());
        }
        let mut envelope = self.envelope(message, domain);
        envelope.set_priority(priority);
        self.check_reply_to(message, domain)?;
        self.check_return_to(message)?;
        if pack::is_pack(properties) {
            let submissions = pack::unpack(&message.body).map_err(|error| error.to_string())?;
            return Ok(self.packed_tasks(submissions, &envelope, last));
        }
        let mut task = Task {
            uid: self.new_uid(),
            given_id: id_of(properties).to_owned(),
            properties: properties.encode().map_err(|error| error.to_string())?,
            body: message.body.clone(),
            ..envelope
        };
        let options = self.options(properties, &task.properties, domain)?;
        self.check_size(&task.body)?;
        self.apply(&options, &mut task);
        task.terms.iter_mut().for_each(|terms| terms.is_plain = true);
        Ok(vec![InboundKind::Task(task)])
    }

    fn packed_tasks(
        &self,
        submissions: Vec<Submission>,
        envelope: &Task,
        last: &mut LastOptions,
    ) -> Vec<InboundKind> {
        let admit = |submission: Submission| {
            last.take_if(|(properties, _)| *properties != submission.properties);
            let (properties, options) = last.get_or_insert_with(|| {
                let options = self.encoded_options(&submission.properties, &envelope.domain);
                (submission.properties, options)
            });
            let mut task = Task {
                uid: submission.uid,
                given_id: submission.id,
                properties: properties.clone(),
                body: submission.body,
                packed_result: submission.packed_result,
                ..envelope.clone()
            };
            let verdict = self.check_size(&task.body).and(check_id(&task.given_id));
            match verdict.as_ref().and(options.as_ref()) {
                Ok(options) => {
                    self.apply(options, &mut task);
                    InboundKind::Task(task)
                }
                Err(reason) => {
                    let key = task.routing_key(self.pool);
                    InboundKind::Rejected(self.rejection(task, key, reason))
                }
            }
        };
        submissions.into_iter().map(admit).collect()
    }

    fn apply(&self, options: &TaskOptions, task: &mut Task) {
        task.apply(options);
        if options.key.is_none()
            && let Some(key) = self.settings.default_key(&task.body)
        {
            task.terms.get_or_insert_default().key = key;
        }
    }

    /// What all the tasks of one message have in common.
    fn envelope(&self, message: &Message, domain: &str) -> Task {
        let properties = &message.properties;
        let result_queue = self.result_queue(message);
        let return_queue = self.return_queue(message).filter(|_| result_queue.is_none());
        Task {
            domain: domain.to_owned(),
            reply_to: result_queue.or(return_queue).unwrap_or_default().to_owned(),
            wants_return: return_queue.is_some(),
            user: properties.user_id.clone().unwrap_or_default(),
            arrived_us: self.now,
            due_us: self.now,
            ..Task::default()
        }
    }

    fn rejection(&self, mut task: Task, routing_key: String, reason: &str) -> Finished {
        task.given_id = truncate(&task.given_id, MAX_ID).replace('\0', "?");
        let is_partial = task.properties.len() > MAX_PROPERTIES;
        if is_partial {
            task.properties.clear();
        }
        Finished {
            task,
            pool: self.pool.to_string(),
            status: Status::Rejected.to_string(),
            error: truncate(reason, MAX_ERROR).to_owned(),
            closed_us: self.now,
            routing_key: Some(routing_key),
            is_partial,
            ..Finished::default()
        }
    }

    fn check_size(&self, body: &[u8]) -> Result<(), String> {
        let (size, most) = (body.len(), self.settings.max_task_size);
        if size > most {
            return Err(format!("the input has {size} bytes, and max_task_size is {most}"));
        }
        Ok(())
    }

    fn new_uid(&mut self) -> Uid {
        self.random.random::<u128>().into()
    }
}

fn id_of(properties: &Properties) -> &str {
    let ids = [&properties.correlation_id, &properties.message_id];
    ids.into_iter().flatten().find(|id| !id.is_empty()).map_or("", String::as_str)
}

fn check_id(id: &str) -> Result<(), String> {
    if id.len() > MAX_ID || id.contains('\0') {
        return Err(format!("the id is longer than {MAX_ID} bytes or contains a NUL"));
    }
    Ok(())
}

/// Dead-lettering skips the topic permission that confines a client to its domain.
fn dead_lettered_by_client(properties: &Properties) -> Option<String> {
    let queues = [header::LAST_DEATH_QUEUE, header::FIRST_DEATH_QUEUE].into_iter();
    let mut queues = queues.filter_map(|name| properties.headers.text(name));
    queues.find(|queue| topology::is_client_queue(queue)).map(Into::into)
}
