//! Where a task's sender may have an answer sent.

use tds_wire::{DomainName, Message, Properties, header, topology};

use super::{Admission, Origin};

impl<R> Admission<'_, R> {
    /// The queue for the result, if the message names one that it may.
    pub(super) fn result_queue<'m>(&self, message: &'m Message) -> Option<&'m str> {
        let gets_results = self.settings.passthrough_queue.is_none();
        let queue = topology::result_queue(message).filter(|_| gets_results)?;
        let is_allowed = topology::is_source_results(queue) || self.sender_may_name(message, queue);
        is_allowed.then_some(queue)
    }

    /// The queue that gets the task back if it does not complete, if the message names one that it may.
    pub(super) fn return_queue<'m>(&self, message: &'m Message) -> Option<&'m str> {
        let queue = str::from_utf8(message.properties.headers.bytes(header::RETURN_TO)?).ok()?;
        (is_of_a_client(queue) && self.sender_may_name(message, queue)).then_some(queue)
    }

    pub(super) fn check_return_to(&self, message: &Message) -> Result<(), String> {
        let is_valid = !message.properties.headers.has_value(header::RETURN_TO)
            || self.return_queue(message).is_some() && self.result_queue(message).is_none();
        is_valid.then_some(()).ok_or_else(|| {
            format!(
                "the header {} stands in for reply_to, and must be tds.results.<client> or \
                 tds.results.<client>.<instance> for a client that the domain may name",
                header::RETURN_TO
            )
        })
    }

    fn sender_may_name(&self, message: &Message, queue: &str) -> bool {
        // A topic permission vouches for the first word of a key, however malformed the rest is.
        let sender = match self.origin {
            Origin::Queue(domain) => Some(domain.clone()),
            _ => (message.routing_key.split('.').next())
                .and_then(|word| DomainName::from_key_word(word).ok()),
        };
        self.may_answer(sender.as_deref().unwrap_or_default(), queue)
    }

    /// Whether the domain's `clients` cover this queue.
    pub(super) fn may_answer(&self, domain: &str, queue: &str) -> bool {
        self.settings.clients_of(domain).allow(domain, queue)
    }

    /// Says why a task cannot have the result that it asks for.
    pub(super) fn check_reply_to(&self, message: &Message, domain: &str) -> Result<(), String> {
        let queue = message.properties.reply_to.as_deref().unwrap_or_default();
        // It is kept for the day that the pool is drained. tds never sends anything there.
        let is_a_frameworks = self.return_queue(message).is_some() && !queue.starts_with("tds.");
        if queue.is_empty()
            || is_a_frameworks
            || self.settings.passthrough_queue.is_some()
            || self.result_queue(message).is_some()
        {
            return Ok(());
        }
        Err(match self.settings.clients_of(domain).list() {
            Some(clients) => format!(
                "reply_to is {queue:?}, and must be tds.results.<client> or \
                 tds.results.<client>.<instance> for one of the domain's clients: {clients:?}"
            ),
            None => format!(
                "reply_to is {queue:?}, and must be tds.results.<client>, \
                 tds.results.<client>.<instance>, a server-named queue or amq.rabbitmq.reply-to"
            ),
        })
    }

    /// A framework's worker answers wherever `reply_to` says, with permissions of its own.
    pub(super) fn check_passthrough_reply_to(
        &self,
        properties: &Properties,
        domain: &str,
    ) -> Result<(), String> {
        let queue = properties.reply_to.as_deref().unwrap_or_default();
        let is_allowed = self.settings.passthrough_queue.is_none()
            || !queue.starts_with("tds.")
            || is_of_a_client(queue) && self.may_answer(domain, queue);
        is_allowed.then_some(()).ok_or_else(|| {
            format!("reply_to is {queue:?}, which belongs to tds or to a client of another domain")
        })
    }
}

fn is_of_a_client(queue: &str) -> bool {
    topology::result_client(queue).is_some() && !topology::is_source_results(queue)
}
