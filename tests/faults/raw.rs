//! An AMQP publisher on a bare socket, for the bytes that no library will send.

use std::collections::BTreeMap;

use lapin::uri::AMQPUri;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::within_deadline;

pub(super) const FRAME_MAX: usize = 128 << 10;
/// A frame's type, channel, length and end marker.
const FRAME_OVERHEAD: usize = 8;
const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;

/// A class and a method.
type Method = [u8; 4];
const CONNECTION_START: Method = [0, 10, 0, 10];
const CONNECTION_START_OK: Method = [0, 10, 0, 11];
const CONNECTION_TUNE_OK: Method = [0, 10, 0, 31];
const CONNECTION_OPEN: Method = [0, 10, 0, 40];
const CHANNEL_OPEN: Method = [0, 20, 0, 10];
const CONFIRM_SELECT: Method = [0, 85, 0, 10];
const BASIC_PUBLISH: Method = [0, 60, 0, 40];
const BASIC_ACK: Method = [0, 60, 0, 80];

/// Each has its place among a message's properties as its value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Property {
    ContentType = 0,
    Headers = 2,
    Priority = 4,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
}

/// Properties, each as it is on the wire.
#[derive(Clone, Default)]
pub(super) struct Properties(BTreeMap<Property, Vec<u8>>);

impl Properties {
    pub(super) fn with(mut self, property: Property, bytes: &[u8]) -> Self {
        self.0.insert(property, bytes.to_vec());
        self
    }

    pub(super) fn text(self, property: Property, text: &[u8]) -> Self {
        self.with(property, &short(text))
    }

    /// `value` starts with the letter of its type.
    pub(super) fn header(self, name: &[u8], value: &[u8]) -> Self {
        self.with(Property::Headers, &table(name, value))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let flags: u16 = self.0.keys().map(|&property| 0x8000 >> property as u16).sum();
        flags.to_be_bytes().into_iter().chain(self.0.values().flatten().copied()).collect()
    }
}

fn short(text: &[u8]) -> Vec<u8> {
    [&[text.len().try_into().unwrap()], text].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

fn table(name: &[u8], value: &[u8]) -> Vec<u8> {
    long(&[&short(name), value].concat())
}

/// A header's value that is text.
pub(super) fn text(bytes: &[u8]) -> Vec<u8> {
    [b"S", &long(bytes)[..]].concat()
}

/// A header's value that is an array of one item.
pub(super) fn array(item: &[u8]) -> Vec<u8> {
    [b"A", &long(item)[..]].concat()
}

/// A header's value that is `depth` tables, each the only entry of the last.
pub(super) fn nested(name: &[u8], depth: usize) -> Vec<u8> {
    (0..depth).fold(b"V".to_vec(), |inner, _| [b"F", &table(name, &inner)[..]].concat())
}

pub(super) struct RawPublisher(TcpStream);

impl RawPublisher {
    pub(super) async fn connect(url: &str) -> Self {
        let AMQPUri { authority, vhost, .. } = url.parse().unwrap();
        let socket = TcpStream::connect((authority.host, authority.port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut this = Self(socket);
        this.0.write_all(b"AMQP\0\0\x09\x01").await.unwrap();
        assert!(this.receive().await.starts_with(&CONNECTION_START));
        let login = format!("\0{}\0{}", authority.userinfo.username, authority.userinfo.password);
        let start = [long(b""), short(b"PLAIN"), long(login.as_bytes()), short(b"en_US")];
        this.call(0, CONNECTION_START_OK, &start.concat()).await;
        // One channel and no heartbeats.
        let tune = [&[0, 1], &(FRAME_MAX as u32).to_be_bytes()[..], &[0, 0]].concat();
        this.send(METHOD, 0, &[&CONNECTION_TUNE_OK, &tune]).await;
        this.call(0, CONNECTION_OPEN, &[short(vhost.as_bytes()), vec![0, 0]].concat()).await;
        this.call(1, CHANNEL_OPEN, &[0]).await;
        this.call(1, CONFIRM_SELECT, &[0]).await;
        this
    }

    /// Returns once the broker has confirmed the message.
    pub(super) async fn publish(
        &mut self,
        exchange: &str,
        key: &[u8],
        properties: &Properties,
        body: &[u8],
    ) {
        let (exchange, size) = (short(exchange.as_bytes()), (body.len() as u64).to_be_bytes());
        self.send(METHOD, 1, &[&BASIC_PUBLISH, &[0, 0], &exchange, &short(key), &[0]]).await;
        self.send(HEADER, 1, &[&[0, 60, 0, 0], &size, &properties.encode()]).await;
        for chunk in body.chunks(FRAME_MAX - FRAME_OVERHEAD) {
            self.send(BODY, 1, &[chunk]).await;
        }
        let answer = self.receive().await;
        assert!(answer.starts_with(&BASIC_ACK), "{}", answer.escape_ascii());
    }

    /// Each answer that a publisher needs is the next method of the same class.
    async fn call(&mut self, channel: u16, method: Method, arguments: &[u8]) {
        self.send(METHOD, channel, &[&method, arguments]).await;
        let answer = self.receive().await;
        assert!(answer.starts_with(&method[..2]), "{}", answer.escape_ascii());
    }

    async fn send(&mut self, kind: u8, channel: u16, payload: &[&[u8]]) {
        let frame = [&[kind][..], &channel.to_be_bytes(), &long(&payload.concat()), &[0xCE]];
        self.0.write_all(&frame.concat()).await.unwrap();
    }

    /// The payload of the next frame.
    async fn receive(&mut self) -> Vec<u8> {
        let read = async {
            self.0.read_exact(&mut [0; 3]).await?;
            let mut payload = vec![0; self.0.read_u32().await? as usize];
            self.0.read_exact(&mut payload).await?;
            self.0.read_u8().await.map(|_end| payload)
        };
        within_deadline("the broker's answer", read).await.unwrap()
    }
}
