//! HTTP clients that connect and then do nothing.

use std::process::Command;

use tds_dev_broker::Proxy;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Dispatcher, System, within_deadline};

const FILES: usize = 128;

#[tokio::test]
async fn idle_clients_keep_out_neither_a_health_check_nor_the_broker_and_are_closed() {
    let system = System::new().await;
    let proxy = Proxy::start(system.url()).await.unwrap();
    let tds = system.command(&["serve", "--broker", proxy.url()]);
    let mut limited = Command::new("sh");
    limited.args(["-c", &format!("ulimit -n {FILES} && exec \"$@\""), "sh"]);
    limited.arg(tds.get_program()).args(tds.get_args()).current_dir(system.directory());
    limited.envs(tds.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut dispatcher = Dispatcher::spawn(limited, "");
    dispatcher.ready().await;

    let mut idle = Vec::new();
    for number in 0..2 * FILES {
        let connecting = within_deadline("a connection", TcpStream::connect(dispatcher.address()));
        let mut client = connecting.await.unwrap();
        if number % 2 == 0 {
            client.write_all(b"GET /metrics HTTP/1.1\r\n").await.unwrap();
        }
        idle.push(client);
    }
    proxy.cut();
    for path in ["/healthz", "/metrics"] {
        assert_eq!(dispatcher.get(path).await.status, 200);
    }
    dispatcher.wait_for_log("connected again").await;
    dispatcher.ready().await;
    assert!(!dispatcher.log().contains("open files"), "{}", dispatcher.log());

    for mut client in idle {
        // It ends with a reset if the server had not read all that was sent.
        let _ = within_deadline("the server to close", client.read_to_end(&mut Vec::new())).await;
    }
}
