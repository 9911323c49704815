//! Holds, signatures and `*`. Every name here resolves to a server of the test's own, on loopback.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tds_worker::Hold;

use super::*;

const SECRET: &str = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIz";
/// The one address that these tests treat as public.
const PUBLIC: &str = "127.0.0.2";

/// `public.test` is [`PUBLIC`], `mixed.test` has that address second, and `rebinding.test` has it
/// only the first time. Every other name is 127.0.0.1.
fn task_for_public_hosts(allow: &[String]) -> HttpTask {
    let asked = AtomicUsize::new(0);
    let look_up = move |name: String| {
        let addresses = match name.as_str() {
            "public.test" => vec![PUBLIC],
            "mixed.test" => vec!["127.0.0.1", PUBLIC],
            "rebinding.test" if asked.fetch_add(1, SeqCst) == 0 => vec![PUBLIC],
            _ => vec!["127.0.0.1"],
        };
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        Box::pin(std::future::ready(Ok(addresses))) as _
    };
    let is_public = |address: IpAddr| address.to_string() == PUBLIC;
    let HttpTask { settings, retry, .. } = task(allow, "");
    let resolver = PublicResolver { look_up: Arc::new(look_up), is_public };
    HttpTask::with_resolver(&settings, retry, resolver).unwrap()
}

/// Two servers with the same port, so that only the address tells them apart.
async fn public_and_private() -> (Server, Server) {
    loop {
        let (private, port) = listen().await;
        if let Ok(public) = TcpListener::bind((PUBLIC, port)).await {
            return (Server::on(public), Server::on(private));
        }
    }
}

#[tokio::test]
async fn a_star_lets_a_request_and_its_redirects_reach_only_public_addresses() {
    let (public, private) = public_and_private().await;
    let (task, port) = (task_for_public_hosts(&["*".into()]), public.port);
    let at =
        |host: &str, answer: &[(&str, &str)]| public.uri(answer).replacen("127.0.0.1", host, 1);
    let closing = [("connection", "close")];
    for host in ["public.test", "mixed.test", PUBLIC, "rebinding.test"] {
        task.get(&at(host, &closing)).await.unwrap();
    }
    assert_eq!(public.seen().len(), 4);

    for host in ["rebinding.test", "inner.test", "localhost", "127.0.0.1", "2130706433", "0x7f.1"] {
        let uri = format!("http://{host}:{port}/");
        assert_fails(task.get(&uri).await, Permanent, "only public addresses");
        let redirect = at("public.test", &[("status", "307"), ("location", &uri)]);
        assert_fails(task.get(&redirect).await, Permanent, "only public addresses");
    }
    assert!(private.seen().is_empty());
}

#[tokio::test]
async fn a_star_may_have_a_port_and_a_host_beside_it_may_be_private() {
    let ((public, private), named) = (public_and_private().await, Server::start().await);
    let task = task_for_public_hosts(&[format!("*:{}", public.port), named.address()]);
    task.get(&format!("http://public.test:{}/", public.port)).await.unwrap();
    task.get(&named.uri(&[])).await.unwrap();
    let other_port = format!("http://inner.test:{}/", named.port);
    assert_fails(task.get(&other_port).await, Permanent, "not in the pool's allow list");
    let redirect = named.uri(&[("status", "307"), ("location", &private.uri(&[]))]);
    assert_fails(task.get(&redirect).await, Permanent, "a redirect leads to 127.0.0.1, which is");
    assert!(private.seen().is_empty());
}

#[tokio::test]
async fn only_an_overloaded_server_holds_the_key_and_for_no_longer_than_max_delay() {
    let server = Server::start().await;
    let task = task(&[server.address()], "[pools.p.retry]\ndelay = '1m'\nmax_delay = '2m'");
    for (status, wait, held) in [
        ("429", "7", Some(7)),
        ("503", "9999", Some(120)),
        ("429", "0", None),
        ("429", "soon", None),
        ("500", "7", None),
        ("408", "7", None),
    ] {
        let failure = task.get(&server.uri(&[("status", status), ("retry-after", wait)])).await;
        let held = held.map(|seconds| (Hold::Key, Duration::from_secs(seconds)));
        assert_eq!(failure.unwrap_err().held(), held, "{status} {wait}");
    }
}

#[tokio::test]
async fn a_task_may_choose_its_message_id_and_nothing_else_of_the_signature() {
    let server = Server::start().await;
    let task = task(&[server.address()], &format!("signing_secrets.test = '{SECRET}'"));
    let with_id = |id: &str| {
        let headers = json!({"Webhook-Id": id, "webhook-timestamp": 1, "webhook-signature": "x"});
        json!({"uri": server.uri(&[]), "headers": headers})
    };
    assert_fails(task.call(with_id("evt.1")).await, Permanent, "no dot");
    task.call(with_id("evt_1")).await.unwrap();
    let [Seen { headers, .. }] = &server.seen()[..] else { panic!("one request was good") };
    let all = |name| Vec::from_iter(headers.get_all(name).iter().map(|it| it.to_str().unwrap()));
    assert_eq!(all("webhook-id"), ["evt_1"]);
    assert!(matches!(all("webhook-timestamp")[..], [time] if time.len() == 10));
    assert!(matches!(all("webhook-signature")[..], [signature] if signature.starts_with("v1,")));
}
