//! Where the broker is: one URL, or one for each node of a cluster.

use std::{
    fmt,
    path::PathBuf,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use amq_protocol::uri::{AMQPScheme, AMQPUri, AMQPUserInfo};

use crate::secret::{self, Rotating, Source};

/// The broker drops a silent connection after two or three of these, which bounds a failover.
const HEARTBEAT_SECS: u16 = 5;

/// Parsed from URLs separated by commas. Neither `Display` nor `Debug` shows a password.
///
/// An `amqps://` URL may name PEM files in its query: `cacertfile`, and `certfile` with `keyfile`.
#[derive(Clone)]
pub struct BrokerUrls {
    urls: Vec<BrokerUrl>,
    /// Where the next connection begins its tries. Clones share it, and so stay on one node.
    preferred: Arc<AtomicUsize>,
    /// Together they have the latest version of `urls`. There are none for URLs given as text.
    sources: Arc<[Rotating<Vec<BrokerUrl>>]>,
}

/// The URL of one node.
#[derive(Clone)]
pub struct BrokerUrl {
    pub uri: AMQPUri,
    pub url: url::Url,
    pub authority_file: Option<PathBuf>,
    /// The certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
}

/// Never quotes the URL: in a malformed one, any part may be the password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the broker URL is not valid: {0}")]
pub struct InvalidUrl(&'static str);

const MALFORMED: InvalidUrl = InvalidUrl(
    "write amqp://USER:PASSWORD@HOST:PORT/VHOST, and percent-encode / ? # @ in the password",
);

impl BrokerUrls {
    /// RabbitMQ as it is installed.
    pub const LOCAL: &str = "amqp://guest:guest@127.0.0.1:5672/%2f";

    /// The URLs in a list. A comma that no scheme follows is part of a password.
    pub fn split(text: &str) -> Vec<String> {
        let mut urls: Vec<String> = Vec::new();
        for part in text.split(',') {
            match urls.last_mut() {
                Some(url) if !part.contains("://") => *url = format!("{url},{part}"),
                _ => urls.push(part.to_owned()),
            }
        }
        urls
    }

    /// Parses one URL for each node.
    pub fn from_list(urls: &[impl AsRef<str>]) -> Result<Self, InvalidUrl> {
        if urls.is_empty() {
            return Err(InvalidUrl("the list is empty"));
        }
        let urls = urls.iter().map(|url| url.as_ref().parse()).collect::<Result<_, _>>()?;
        Ok(Self { urls, preferred: Arc::default(), sources: Arc::default() })
    }

    /// Reads a file that has one URL, or one on each line. The file is read again for each new
    /// connection, so its user and password can be rotated. If it has become unusable, or names other
    /// nodes or another virtual host, that is logged and its last good version is used.
    pub fn from_file(path: impl Into<PathBuf>) -> Result<Self, secret::Error> {
        Self::from_sources(&Source::File(path.into()), &[])
    }

    /// The same for URLs that come from several places.
    #[doc(hidden)]
    pub fn from_sources(first: &Source, more: &[Source]) -> Result<Self, secret::Error> {
        let open = |source: &Source| {
            Rotating::new(source.clone(), |text| match source {
                Source::Text(_) => Ok(vec![text.parse()?]),
                _ => Self::parse_lines(text),
            })
        };
        let sources: Arc<[_]> =
            [first].into_iter().chain(more).map(open).collect::<Result<_, _>>()?;
        let urls = sources.iter().flat_map(Rotating::current).collect();
        Ok(Self { urls, preferred: Arc::default(), sources })
    }

    /// The URLs in the text of a file.
    #[doc(hidden)]
    pub fn parse_lines(text: &str) -> Result<Vec<BrokerUrl>, InvalidUrl> {
        let lines = text.split(['\n', '\r']).map(|line| line.trim().trim_end_matches(','));
        let urls: Vec<_> = lines.filter(|line| !line.is_empty()).flat_map(Self::split).collect();
        Ok(Self::from_list(&urls)?.urls)
    }

    #[doc(hidden)]
    pub fn can_rotate(&self) -> bool {
        self.sources.iter().any(Rotating::can_rotate)
    }

    /// Reads their files again, which blocks. Clones share what it finds, through [`Self::latest`].
    #[doc(hidden)]
    pub fn renew(&self) {
        for source in self.sources.iter().filter(|source| source.can_rotate()) {
            let before = source.current();
            source.renew(|text| {
                let urls = Self::parse_lines(text).map_err(|error| error.to_string())?;
                // A program with connections to two brokers would acknowledge on one what it has
                // stored on the other.
                match urls.iter().map(BrokerUrl::place).eq(before.iter().map(BrokerUrl::place)) {
                    true => Ok(urls),
                    false => Err("other nodes or another virtual host need a restart".to_owned()),
                }
            });
        }
    }

    /// The same nodes, with the users and passwords that were last read.
    #[doc(hidden)]
    pub fn latest(&self) -> Self {
        if self.sources.is_empty() {
            return self.clone();
        }
        Self { urls: self.sources.iter().flat_map(Rotating::current).collect(), ..self.clone() }
    }

    /// The same nodes and virtual host for another user. Nothing that proves who the first one is
    /// comes along: no password, no client certificate, and no way to log in but the password.
    pub fn as_user(&self, user: &str, password: &str) -> Self {
        let for_user = |node: &BrokerUrl| {
            let BrokerUrl { mut uri, mut url, authority_file, identity_files: _ } = node.clone();
            uri.authority.userinfo =
                AMQPUserInfo { username: user.into(), password: password.into() };
            uri.query.auth_mechanism = None;
            let _ = (url.set_password(None), url.set_username(""));
            url.set_query(None);
            BrokerUrl { uri, url, authority_file, identity_files: None }
        };
        let preferred = Arc::new(self.preferred.load(Ordering::Relaxed).into());
        Self { urls: self.urls.iter().map(for_user).collect(), preferred, sources: Arc::default() }
    }

    /// Does nothing if another is preferred by now, so that connections that give up on the same
    /// node one after the other do not come full circle.
    #[doc(hidden)]
    pub fn prefer_next(&self, after: usize) {
        let (next, order) = ((after + 1) % self.urls.len(), Ordering::Relaxed);
        let _ = self.preferred.compare_exchange(after, next, order, order);
    }

    /// Every URL with its index, from the preferred one on.
    #[doc(hidden)]
    pub fn in_turn(&self) -> Vec<(usize, &BrokerUrl)> {
        let mut urls: Vec<_> = self.urls.iter().enumerate().collect();
        urls.rotate_left(self.preferred.load(Ordering::Relaxed));
        urls
    }

    #[doc(hidden)]
    pub fn of_node(&self, index: usize) -> &BrokerUrl {
        &self.urls[index]
    }

    #[doc(hidden)]
    pub fn prefer(&self, index: usize) {
        self.preferred.store(index, Ordering::Relaxed);
    }
}

/// Says where the broker is: one AMQP URL as text, several with commas between, or [`BrokerUrls`].
pub trait ToBrokerUrls {
    /// Parses and checks the URLs.
    fn to_broker_urls(&self) -> Result<BrokerUrls, InvalidUrl>;
}

impl<T: AsRef<str>> ToBrokerUrls for T {
    fn to_broker_urls(&self) -> Result<BrokerUrls, InvalidUrl> {
        self.as_ref().parse()
    }
}

impl ToBrokerUrls for BrokerUrls {
    fn to_broker_urls(&self) -> Result<BrokerUrls, InvalidUrl> {
        Ok(self.clone())
    }
}

impl ToBrokerUrls for &BrokerUrls {
    fn to_broker_urls(&self) -> Result<BrokerUrls, InvalidUrl> {
        Ok((*self).clone())
    }
}

impl FromStr for BrokerUrls {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        Self::from_list(&Self::split(text))
    }
}

impl BrokerUrl {
    fn place(&self) -> (&AMQPScheme, &str, u16, &str) {
        let AMQPUri { scheme, authority, vhost, .. } = &self.uri;
        (scheme, &authority.host, authority.port, vhost)
    }
}

impl FromStr for BrokerUrl {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        let url = url::Url::parse(text.trim()).map_err(|_| MALFORMED)?;
        if !matches!(url.scheme(), "amqp" | "amqps") {
            return Err(InvalidUrl("it must start with amqp:// or amqps://"));
        }
        // A slash in the password would make the rest of it the virtual host, which errors show.
        if url.path().contains('@') || (url.username().is_empty() && text.contains('@')) {
            return Err(MALFORMED);
        }
        let mut uri: AMQPUri = text.parse().map_err(|_| MALFORMED)?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECS);
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let file = |key: &str| {
            let mut pairs = url.query_pairs();
            pairs.find(|(name, _)| name == key).map(|(_, path)| PathBuf::from(&*path))
        };
        let identity_files = match (file("certfile"), file("keyfile")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(InvalidUrl("certfile and keyfile go together")),
        };
        let authority_file = file("cacertfile");
        if uri.scheme == AMQPScheme::AMQP && (authority_file.is_some() || identity_files.is_some())
        {
            return Err(InvalidUrl("it names certificates, so it must start with amqps://"));
        }
        Ok(Self { uri, url, authority_file, identity_files })
    }
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AMQPUri { scheme, authority, vhost, .. } = &self.uri;
        let (user, vhost) = (&authority.userinfo.username, vhost.replace('/', "%2f"));
        write!(f, "{scheme}://{user}@{}:{}/{vhost}", authority.host, authority.port)
    }
}

impl fmt::Display for BrokerUrls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.urls.iter().map(BrokerUrl::to_string).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for BrokerUrls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_split_between_urls_and_shown_without_passwords() {
        let urls: BrokerUrls = "amqp://a:se,cret@one/, amqps://b:secret@two/jobs".parse().unwrap();
        assert_eq!(urls.urls[0].uri.authority.userinfo.password, "se,cret");
        assert_eq!(format!("{urls:?}"), "amqp://a@one:5672/%2f,amqps://b@two:5671/jobs");
    }

    #[test]
    fn a_file_has_a_url_on_each_line_or_commas_between_them() {
        for text in
            ["amqp://a/v\r\n\r\n amqp://b/v ", "amqp://a/v,\namqp://b/v", "amqp://a/v,amqp://b/v"]
        {
            let urls = BrokerUrls::parse_lines(text).unwrap();
            let places = urls.iter().map(|url| (url.place().1, url.place().3));
            assert_eq!(Vec::from_iter(places), [("a", "v"), ("b", "v")], "{text}");
        }
        assert!(BrokerUrls::parse_lines(",").is_err());
    }

    #[test]
    fn a_node_that_two_connections_give_up_on_is_passed_over_once() {
        let urls: BrokerUrls = "amqp://one,amqp://two".parse().unwrap();
        urls.prefer_next(0);
        urls.prefer_next(0);
        assert_eq!(urls.in_turn()[0].1.uri.authority.host, "two");
    }

    #[test]
    fn no_error_quotes_the_password() {
        for text in [
            "a:secret@host",
            "http://a:secret@host",
            "amqp://a:secret@host:port",
            "amqp://a:12/secret@host",
            "amqp://a:12?secret@host",
            "amqp://a:secret@host?cacertfile=ca.pem",
            "amqps://a:secret@host?certfile=me.pem",
        ] {
            let error = text.parse::<BrokerUrls>().unwrap_err().to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
