//! The HTTP server of a dispatcher whose broker never answers.

use std::net::SocketAddr;

use serde_json::json;
use tds_observe::{Observer, PoolMeter, http};
use tds_wire::{
    DomainName, Name,
    report::StoreHealth,
    status::{AttemptEnd, Observation},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

struct Server {
    observer: Observer,
    address: SocketAddr,
    _silent_broker: TcpListener,
}

impl Server {
    async fn start() -> Self {
        let broker = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("amqp://user:secret@{}", broker.local_addr().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (observer, address) = (Observer::new("d1"), listener.local_addr().unwrap());
        tokio::spawn(http::serve(listener, observer.routes(url.parse().unwrap()), http::plain));
        Self { observer, address, _silent_broker: broker }
    }

    async fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    fn own(&self, pool: &str) -> PoolMeter {
        let status = json!({
            "pool": pool, "paused": false, "passthrough": false, "unread": 0, "waiting": 7,
            "in_memory": 7, "runnable": 7, "delayed": 0, "in_flight": 0, "dead_letters": 0,
            "oldest_waiting_secs": 0, "lanes_in_use": 0, "prefetch_count": 1,
            "round_trip_secs": 0, "domain_count": 0,
        });
        let meter = self.observer.own(&Name::new(pool).unwrap());
        meter.update(serde_json::from_value(status).unwrap());
        meter
    }
}

fn dispatched(domain: &str) -> Observation {
    Observation::Dispatched {
        domain: DomainName::new(domain).unwrap(),
        group: Name::shared_group(),
    }
}

#[tokio::test]
async fn twenty_thousand_domains_stay_under_the_cap_and_lose_no_count() {
    let server = Server::start().await;
    let meter = server.own("render");
    let one_each: Vec<_> = (0..20_000).map(|domain| dispatched(&format!("d{domain}"))).collect();
    for round in 1..=2 {
        meter.record(&one_each);
        let text = server.get("/metrics").await;
        let series = text.lines().filter(|line| line.starts_with("tds_dispatched_total"));
        let counts: Vec<u64> =
            series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
        assert_eq!((counts.len(), counts.iter().sum()), (51, round * 20_000));
        assert!(text.lines().count() < 6000);
    }
}

#[tokio::test]
async fn usage_has_a_series_for_every_domain() {
    let server = Server::start().await;
    let meter = server.own("render");
    let ended = |domain: &str| Observation::AttemptEnded {
        domain: DomainName::new(domain).unwrap(),
        group: Name::shared_group(),
        end: AttemptEnd::Retry,
        run_us: 250_000,
        units: 1.5,
    };
    let names = (0..5000).map(|domain| format!("d{domain}")).chain([r#"a"b\"#.into()]);
    let one_each: Vec<_> = names.map(|domain| ended(&domain)).collect();
    (0..2).for_each(|_| meter.record(&one_each));

    let text = server.get("/metrics/usage").await;
    for (name, value) in [("worker_seconds", "} 0.5"), ("units", "} 3")] {
        let name = format!("tds_usage_{name}_total{{pool=\"render\"");
        let series = text.lines().filter(|line| line.starts_with(&name) && line.ends_with(value));
        assert_eq!(series.count(), 5001);
    }
    assert!(text.contains(r#"domain="a\"b\\"} 3"#));
}

#[tokio::test]
async fn label_values_that_join_to_the_same_text_stay_apart() {
    let server = Server::start().await;
    let (first, second) = (server.own("t1"), server.own("t11"));
    first.record(&[dispatched("1x")]);
    second.record(&[dispatched("x"), dispatched("x")]);
    let text = server.get("/metrics").await;
    assert!(text.contains("tds_dispatched_total{pool=\"t1\",domain=\"1x\"} 1\n"), "{text}");
    assert!(text.contains("tds_dispatched_total{pool=\"t11\",domain=\"x\"} 2\n"), "{text}");

    drop(second);
    assert!(!server.get("/metrics").await.contains("t11"));
}

#[tokio::test]
async fn the_api_answers_from_what_the_dispatcher_knows_itself() {
    let server = Server::start().await;
    let _meter = server.own("render");
    let store = StoreHealth {
        uri: "s3://records".into(),
        kind: "history".into(),
        failing_since_unix_ms: Some(1),
        last_error: Some("access denied".into()),
        ..StoreHealth::default()
    };
    server.observer.set_archive(vec![store]);
    let (pools, metrics) = tokio::join!(server.get("/api/pools"), server.get("/metrics"));
    for expected in [r#""waiting":7"#, "Only this dispatcher's pools", "access denied"] {
        assert!(pools.contains(expected) && !pools.contains("secret"), "{pools}");
    }
    assert!(metrics.contains("tds_archive_failing{store=\"s3://records\",kind=\"history\"} 1\n"));

    assert!(server.get("/readyz").await.starts_with("HTTP/1.0 503"));
    server.observer.set_ready(true);
    assert!(server.get("/readyz").await.starts_with("HTTP/1.0 200"));
}
