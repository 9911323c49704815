//! `tds health`, against a server that gives a chosen answer.

use tds_dev_broker::Port;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::support::{System, within_deadline};

async fn answer_readyz(listener: &TcpListener, status: &str) {
    let (stream, _) = within_deadline("a request", listener.accept()).await.unwrap();
    let mut request = BufReader::new(stream).lines();
    assert_eq!(request.next_line().await.unwrap().unwrap(), "GET /readyz HTTP/1.1");
    while !request.next_line().await.unwrap().unwrap().is_empty() {}
    let response = format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n");
    request.get_mut().write_all(response.as_bytes()).await.unwrap();
}

#[tokio::test]
async fn health_succeeds_only_when_the_dispatcher_is_ready() {
    let system = System::new().await;
    let port = Port::reserve().unwrap();
    system.write("tds.toml", format!("listen = '0.0.0.0:{}'", port.number()));
    let health = || system.run(&["health", "--config", "tds.toml"]);
    assert!(health().await.failure(1).contains("no dispatcher answers at 127.0.0.1"));

    let listener = TcpListener::bind(port.address()).await.unwrap();
    let (unready, ()) = tokio::join!(health(), answer_readyz(&listener, "503 Unavailable"));
    assert!(unready.failure(1).contains("is not ready: 503"));

    let (ready, ()) = tokio::join!(health(), answer_readyz(&listener, "200 OK"));
    assert_eq!(ready.success(), "");
}
