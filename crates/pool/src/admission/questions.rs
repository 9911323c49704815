//! Questions about a domain's tasks.

use tds_wire::{Action, DomainName, Message, lookup::Asked, record::InboundKind, topology};

use super::{Admission, Origin};

const MAX_QUESTION: usize = 4096;

impl<R> Admission<'_, R> {
    /// One that can be answered is passed on unread, so that its asker hears what is wrong with it.
    pub(super) fn question(
        &self,
        message: &Message,
        domain: &DomainName,
        action: Action,
    ) -> Result<Vec<InboundKind>, String> {
        // Only the broker and the asker know a direct reply's address, so it is no other client's.
        let may_name =
            |queue: &&str| topology::is_direct_reply(queue) || self.may_answer(domain, queue);
        let reply_to = topology::result_queue(message).filter(may_name);
        let Some(reply_to) = reply_to.filter(|_| message.body.len() <= MAX_QUESTION) else {
            return Err(format!(
                "a question is JSON of at most {MAX_QUESTION} bytes, and its reply_to is \
                 amq.rabbitmq.reply-to or a result queue that the domain may name"
            ));
        };
        let asked = Asked {
            domain: domain.to_string(),
            json: message.body.to_vec(),
            may_start: action == Action::Start,
            reply_to: reply_to.to_owned(),
            correlation_id: message.properties.correlation_id.clone().unwrap_or_default(),
        };
        let is_awaited = !matches!(self.origin, Origin::Expired);
        Ok(Vec::from_iter(is_awaited.then_some(InboundKind::Asked(asked))))
    }
}
