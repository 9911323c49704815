//! A proxy that edits AMQP frames, so that the tests' broker behaves as another would.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

const METHOD_FRAME: u8 = 1;
/// A method's class and id.
pub(super) const CONNECTION_START: [u8; 4] = [0, 10, 0, 10];
pub(super) const QUEUE_DECLARE: [u8; 4] = [0, 50, 0, 10];

/// Gets each method of either direction, from its class on.
type Edit = fn(&mut [u8]);

pub(super) struct Rewriter {
    pub(super) url: String,
    _listener: AbortOnDropHandle<()>,
}

impl Rewriter {
    pub(super) async fn start(broker_url: &str, edit: Edit) -> Self {
        let (_, rest) = broker_url.rsplit_once('@').unwrap();
        let broker = rest.split('/').next().unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = broker_url.replace(&broker, &listener.local_addr().unwrap().to_string());
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, broker.clone(), edit));
            }
        };
        Self { url, _listener: AbortOnDropHandle::new(tokio::spawn(accept)) }
    }
}

/// The bytes of `method` from the end of `text` on.
pub(super) fn after<'a>(method: &'a mut [u8], text: &[u8]) -> Option<&'a mut [u8]> {
    let start = method.windows(text.len()).position(|window| window == text)?;
    Some(&mut method[start + text.len()..])
}

async fn relay(mut client: TcpStream, broker: String, edit: Edit) -> std::io::Result<()> {
    let (mut broker, mut protocol) = (TcpStream::connect(broker).await?, [0; 8]);
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    client.read_exact(&mut protocol).await?;
    broker.write_all(&protocol).await?;
    let ((from_client, to_client), (from_broker, to_broker)) =
        (client.into_split(), broker.into_split());
    tokio::try_join!(copy(from_client, to_broker, edit), copy(from_broker, to_client, edit))
        .map(drop)
}

async fn copy(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, edit: Edit) -> std::io::Result<()> {
    loop {
        let mut frame = vec![0; 7];
        from.read_exact(&mut frame).await?;
        let size = u32::from_be_bytes(frame[3..].try_into().unwrap()) as usize;
        frame.resize(7 + size + 1, 0);
        from.read_exact(&mut frame[7..]).await?;
        if frame[0] == METHOD_FRAME {
            edit(&mut frame[7..]);
        }
        to.write_all(&frame).await?;
    }
}
