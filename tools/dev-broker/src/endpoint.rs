use std::fmt;

use tds_wire::BrokerUrls;
use url::Url;

use crate::{Error, Management, Port, Result, wait};

/// Where a running broker or cluster is reached, as an administrator.
#[derive(Clone)]
pub struct Endpoint {
    /// One for each node; never empty.
    urls: Vec<Url>,
    management: Management,
}

impl Endpoint {
    /// A broker that runs already, given as one AMQP URL or several with commas between them.
    ///
    /// Its management API is at `TDS_BROKER_MANAGEMENT` if that is set. Otherwise it is taken to be
    /// on the first host: at RabbitMQ's usual port if AMQP is, else at the port after AMQP's.
    pub fn new(urls: &str) -> Result<Self> {
        Self::with_management(urls, variable("TDS_BROKER_MANAGEMENT").as_deref())
    }

    /// Nodes that this crate started, each given by its AMQP port.
    pub(crate) fn on_loopback<'a>(
        amqp: impl IntoIterator<Item = &'a Port>,
        management: &Port,
    ) -> Result<Self> {
        let url = |port: &Port| format!("amqp://guest:guest@{}/%2f", port.address());
        let urls: Vec<_> = amqp.into_iter().map(url).collect();
        Self::with_management(&urls.join(","), Some(&format!("http://{}", management.address())))
    }

    fn with_management(urls: &str, management: Option<&str>) -> Result<Self> {
        let urls = BrokerUrls::split(urls)
            .into_iter()
            .map(|url| parse_amqp_url(&url))
            .collect::<Result<Vec<_>>>()?;
        let management = Management::of(&urls[0], management)?;
        Ok(Self { urls, management })
    }

    /// The AMQP URL of the first node.
    pub fn url(&self) -> &str {
        self.urls[0].as_str()
    }

    /// The AMQP URL of every node.
    pub fn urls(&self) -> Vec<&str> {
        self.urls.iter().map(Url::as_str).collect()
    }

    /// The management API.
    pub fn management(&self) -> &Management {
        &self.management
    }

    /// Waits until the node takes clients on `port`, or `check_running` fails.
    pub(crate) async fn wait_for_listener<F>(
        &self,
        port: &Port,
        check_running: impl Fn() -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let port = port.number().to_string();
        wait::until("RabbitMQ to start", || async {
            check_running().await?;
            Ok(matches!(self.management.failure_of(&["port-listener", &port]).await, Ok(None)))
        })
        .await
    }

    /// The same nodes, with each AMQP URL changed by `edit`.
    pub(crate) fn edited(&self, edit: impl FnMut(&mut Url)) -> Self {
        let mut edited = self.clone();
        edited.urls.iter_mut().for_each(edit);
        edited
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The AMQP URLs hold a password.
        formatter.debug_tuple("Endpoint").field(&self.management).finish()
    }
}

/// An environment variable, unless it is missing or empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub(crate) fn parse_amqp_url(text: &str) -> Result<Url> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "amqp" | "amqps") && url.has_host())
        .ok_or(Error::BadUrl)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn another_server_at_the_management_address_gets_no_credentials() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};

        let other = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("http://{}", other.local_addr().unwrap());
        let endpoint = Endpoint::with_management("amqp://a:secret@mq", Some(&address)).unwrap();
        let serve = async {
            let (mut socket, mut request) = (other.accept().await.unwrap().0, Vec::new());
            while !request.ends_with(b"\r\n\r\n") {
                request.push(socket.read_u8().await.unwrap());
            }
            socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi").await.unwrap();
            String::from_utf8(request).unwrap().to_lowercase()
        };
        let (vhost, request) = tokio::join!(endpoint.vhost(), serve);
        assert!(vhost.unwrap_err().to_string().contains("something else listens there"));
        assert!(!request.contains("authorization"), "{request}");
    }

    #[tokio::test]
    async fn errors_do_not_show_the_password() {
        let unused = Port::reserve().unwrap();
        let management = format!("http://{}", unused.address());
        let endpoint = Endpoint::with_management("amqp://a:secret@mq", Some(&management)).unwrap();
        let unreachable = endpoint.vhost().await.unwrap_err();
        let malformed = Endpoint::new("a:secret@mq").unwrap_err();

        assert!(unreachable.to_string().contains(&management), "{unreachable}");
        assert!(!format!("{unreachable} {malformed} {endpoint:?}").contains("secret"));
    }
}
