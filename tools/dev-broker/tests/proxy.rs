//! The proxy, in front of an echo server.

use std::time::Duration;

use tds_dev_broker::Proxy;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

async fn proxy_to_echo_server() -> Proxy {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("amqp://user:password@{}/vhost", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut reader, mut writer) = stream.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
        }
    });
    Proxy::start(&url).await.unwrap()
}

async fn connect(proxy: &Proxy) -> TcpStream {
    let address =
        proxy.url().trim_start_matches("amqp://user:password@").trim_end_matches("/vhost");
    TcpStream::connect(address).await.unwrap()
}

async fn echoes(stream: &mut TcpStream) -> bool {
    stream.write_u8(7).await.is_ok() && matches!(stream.read_u8().await, Ok(7))
}

#[tokio::test]
async fn a_cut_ends_present_connections_and_admits_new_ones() {
    let proxy = proxy_to_echo_server().await;
    let mut stream = connect(&proxy).await;
    assert!(echoes(&mut stream).await);

    proxy.cut();
    assert!(!echoes(&mut stream).await);
    assert!(echoes(&mut connect(&proxy).await).await);
}

#[tokio::test]
async fn a_refusing_proxy_admits_nobody_until_resumed() {
    let proxy = proxy_to_echo_server().await;
    proxy.refuse();
    assert!(!echoes(&mut connect(&proxy).await).await);

    proxy.resume();
    assert!(echoes(&mut connect(&proxy).await).await);
}

#[tokio::test]
async fn a_silent_proxy_holds_bytes_until_resumed() {
    let proxy = proxy_to_echo_server().await;
    let mut stream = connect(&proxy).await;
    assert!(echoes(&mut stream).await);

    proxy.silence();
    stream.write_u8(42).await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(300), stream.read_u8()).await.is_err());

    proxy.resume();
    assert_eq!(stream.read_u8().await.unwrap(), 42);
}
