//! What is in `dashboards/`, on a real Prometheus.

use std::fs;

use tds_dev_broker::Port;

use super::*;

const CONFIG: &str = "
[pools.render]
cost_limit = '1000000/s'
[pools.render.domains.quiet]
rate_limit = '1000/s'
[pools.render.domains.flood]
rate_limit = '1/s'
cost_limit = '1/s'
shadow = true
[archive]
state = 'enabled'
";

fn read(path: &str) -> String {
    fs::read_to_string(tools::repository(path)).unwrap()
}

/// With the variables as Grafana fills them in for "All".
fn panel_queries() -> Vec<String> {
    let mut queries = Vec::new();
    for file in fs::read_dir(tools::repository("dashboards/grafana")).unwrap() {
        let dashboard: Value =
            serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        let variables = &dashboard["templating"]["list"];
        for panel in dashboard["panels"].as_array().unwrap() {
            assert_eq!(panel["datasource"]["uid"], "${datasource}");
            for target in panel["targets"].as_array().unwrap() {
                let mut query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
                for name in ["pool", "domain"] {
                    let all = named(variables, "name", name)["allValue"].as_str().unwrap();
                    query = query.replace(&format!("${name}"), all);
                }
                queries.push(query);
            }
        }
    }
    queries
}

/// With comparisons that give 0 or 1 where they would filter, and a past that a test has.
async fn alert_queries(prometheus: &Prometheus) -> Vec<String> {
    let rules = eventually_some("Prometheus to load the rules", async || {
        prometheus.ask("rules", &[]).await?["groups"][0]["rules"].as_array().cloned()
    });
    let query = |rule: &Value| {
        let query = rule["query"].as_str().unwrap();
        query
            .replace(" > ", " > bool ")
            .replace(" < ", " < bool ")
            .replace("offset 5m", "offset 1s")
            .replace(":10s]", ":1s]")
    };
    rules.await.iter().map(query).collect()
}

fn keda_query() -> String {
    let example = read("dashboards/keda/scaled-object.yaml");
    example.lines().find_map(|line| line.trim().strip_prefix("query: ")).unwrap().into()
}

struct Prometheus {
    _process: Process,
    port: Port,
}

impl Prometheus {
    fn scraping(system: &System, dispatcher: &Dispatcher) -> Self {
        let config = serde_json::json!({
            "global": { "scrape_interval": "1s" },
            "rule_files": [tools::repository("dashboards/prometheus/alerts.yaml")],
            "scrape_configs": [
                { "job_name": "tds", "static_configs": [{ "targets": [dispatcher.address()] }] }
            ],
        });
        system.write("prometheus.yml", config.to_string());
        let port = Port::reserve().unwrap();
        let mut command = tools::prometheus();
        command.current_dir(system.directory());
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=samples"]);
        command.arg(format!("--web.listen-address={}", port.address()));
        Self { _process: Process::spawn(&mut command), port }
    }

    /// `None` while it is starting.
    async fn ask(&self, what: &str, parameters: &[(&str, &str)]) -> Option<Value> {
        let url = format!("http://{}/api/v1/{what}", self.port.address());
        let url = reqwest::Url::parse_with_params(&url, parameters).unwrap();
        let response =
            http_get(url.as_str()).await.ok().filter(|response| response.status != 503)?;
        Some(response.json()["data"].take())
    }

    async fn has_data_for(&self, query: &str) -> bool {
        let Some(data) = self.ask("query", &[("query", query)]).await else { return false };
        data["result"].as_array().unwrap().iter().any(|series| series["value"][1] != "NaN")
    }
}

#[tokio::test]
async fn every_query_has_data_and_every_metric_is_well_formed_and_documented() {
    let system = System::new().await;
    let store = system.directory().join("archive");
    let dispatcher = system.serve(&format!("{CONFIG}uri = 'file://{}'", store.display())).await;
    let prometheus = Prometheus::scraping(&system, &dispatcher);
    let _worker = plain_worker_taking(Duration::from_millis(200), system.worker("render", 2).await);
    let client = system.client("web").await;
    client.submit_many(tasks("flood.render.default", 1000)).await;
    client.submit_many(tasks("quiet.render.default", 3)).await;

    let queries = [panel_queries(), alert_queries(&prometheus).await, vec![keda_query()]].concat();
    assert!(queries.len() > 30);
    for query in queries {
        eventually(&format!("data for {query}"), async || prometheus.has_data_for(&query).await)
            .await;
    }

    let text = dispatcher.get("/metrics").await.body + &dispatcher.get("/metrics/usage").await.body;
    let mut check = tools::promtool();
    check.args(["check", "metrics"]);
    Process::spawn_with_stdin(&mut check, text.as_bytes()).wait().await.success();
    let reference = read("docs/metrics.md");
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(reference.contains(&format!("`{name}`")), "docs/metrics.md lacks {name}");
    }
}

#[tokio::test]
async fn alerts_fire_as_their_cases_say() {
    let cases = tools::repository("dashboards/prometheus/alerts.test.yaml");
    Process::spawn(tools::promtool().args(["test", "rules"]).arg(cases)).wait().await.success();
}
