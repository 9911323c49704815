//! How `tds serve` refuses to start, and how it logs.

use std::net::TcpListener;

use tds_dev_broker::Port;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Dispatcher, Output, Process, System, Task};

const PASSWORD: &str = "s3cret-word";

#[track_caller]
fn assert_one_clear_line(output: &Output, expected: &str) {
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:#?}");
    assert_eq!((output.stderr.lines().count(), &*output.stdout), (1, ""), "{output:#?}");
    assert!(output.stderr.contains(expected), "no {expected:?} in {output:#?}");
    assert!(!output.stderr.contains(PASSWORD), "{output:#?}");
}

async fn serve_on(system: &System, broker: &str) -> Output {
    Dispatcher::spawn(system.command(&["serve", "--broker", broker]), "").wait().await
}

#[tokio::test]
async fn a_wrong_url_password_or_virtual_host_is_one_line_without_the_password() {
    let system = System::new().await;
    let closed = Port::reserve().unwrap();
    let (closed, (_, address)) = (closed.address(), system.url().rsplit_once('@').unwrap());
    let cases = [
        (format!("amqp://guest:{PASSWORD}@{closed}"), "cannot reach the broker"),
        (format!("http://guest:{PASSWORD}@{closed}"), "amqp://"),
        (format!("guest:{PASSWORD}@{closed}"), "amqp://"),
        (format!("amqp://guest:{PASSWORD}@127.0.0.1:port"), "URL"),
        (format!("amqp://nobody:{PASSWORD}@{address}"), "password"),
        (format!("{}-missing", system.url()), "virtual host"),
    ];
    for (broker, expected) in cases {
        assert_one_clear_line(&serve_on(&system, &broker).await, expected);
    }
}

/// The frame with which a RabbitMQ of that version greets a client.
fn connection_start(version: &str) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&u32::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat();
    let properties = [b"\x07versionS", &*sized(version.as_bytes())].concat();
    let method = vec![0, 10, 0, 10, 0, 9];
    let payload = [method, sized(&properties), sized(b"PLAIN"), sized(b"en_US")].concat();
    [vec![1, 0, 0], sized(&payload), vec![0xce]].concat()
}

#[tokio::test]
async fn a_broker_that_is_too_old_is_named_with_its_version() {
    let system = System::new().await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("amqp://guest:{PASSWORD}@{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                socket.read_exact(&mut [0; 8]).await?;
                socket.write_all(&connection_start("3.13.7")).await?;
                socket.read(&mut [0; 4096]).await
            });
        }
    });
    let output = serve_on(&system, &url).await;
    assert_one_clear_line(&output, "version 3.13.7, and tds needs RabbitMQ 4.0");
}

#[tokio::test]
async fn a_misread_configuration_is_refused_by_file_and_key() {
    let system = System::new().await;
    let cases = [
        ("[pools.render]\nmax_runing = 1", "max_runing"),
        ("[pools.render]\nmax_running = 1\nmax_running = 2", "max_running"),
        ("[pools.render]\nweight = 2", "weight"),
        ("[pools.render]\ntimeout = 30", "timeout"),
        ("[pools.render]\ntimeout = '30'", "timeout"),
        ("[domains.acme]\nweight = 0", "weight"),
        (&format!("broker = 'amqp://guest:{PASSWORD}@127.0.0.1"), "line 1"),
        (&format!("broker = 'http://guest:{PASSWORD}@127.0.0.1'"), "broker"),
    ];
    for (config, key) in cases {
        let output = Dispatcher::spawn(system.command(&["serve"]), config).wait().await;
        assert_one_clear_line(&output, key);
        assert_one_clear_line(&output, "tds.toml");
    }
    let missing = system.command(&["serve", "--config", "absent.toml"]);
    assert_one_clear_line(&Dispatcher::spawn(missing, "").wait().await, "absent.toml");
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let system = System::new().await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let output = Process::spawn(&mut system.command(&["serve", "--listen", &address])).wait().await;
    assert_one_clear_line(&output, &address);
}

#[tokio::test]
async fn the_log_is_text_or_json_and_an_ordinary_run_has_no_warning_or_password() {
    let system = System::new().await;
    let mut client = system.client("web").await;
    let (credentials, _) = system.url().rsplit_once('@').unwrap();
    let mut log_of_a_run = async |arguments| {
        let mut dispatcher = system.serve_with("", arguments).await;
        assert_eq!(dispatcher.get("/healthz").await.status, 200);
        client.submit(Task::new("acme.echo.default", "")).await;
        let _worker = system.worker("echo", 1).await.echo();
        client.result().await;
        let output = dispatcher.terminate().await;
        assert_eq!(output.success(), "");
        assert!(!output.stderr.contains(credentials), "{output:#?}");
        output.stderr
    };

    let text = log_of_a_run(&[]).await;
    assert!(text.contains("took the pool pool=echo") && !text.contains('\x1b'), "{text}");
    assert!(text.lines().all(|line| line.contains(" INFO ")), "{text}");

    let json = log_of_a_run(&["--log-format", "json"]).await;
    let lines: Vec<serde_json::Value> =
        json.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["level"] == "INFO" && line["timestamp"].is_string()));
    assert!(lines.iter().any(|line| line["message"] == "took the pool" && line["pool"] == "echo"));
}
