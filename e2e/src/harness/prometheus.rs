//! A real Prometheus, and the queries that the shipped dashboard puts to it.

use std::fs;
use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{Cluster, Json, OrFail, eventually, prerequisite};
use crate::sandbox::{Daemon, Port, Run, programs};
use crate::{operator, repository};

const PACKAGES: &[&str] = &["prometheus"];

/// Debian's Prometheus, which scrapes one operator every second. It listens on loopback, and is killed when dropped.
pub struct Prometheus {
    port: Port,
    _daemon: Daemon,
}

impl Prometheus {
    /// `None` where Prometheus cannot be had.
    #[track_caller]
    pub fn start(cluster: &Cluster, operator: &operator::Process) -> Option<Self> {
        let (program, port) = (prerequisite(programs::from_debian("prometheus", PACKAGES))?, Port::reserve().or_fail());
        let dir = cluster.dir().join(format!("prometheus-{}", port.number()));
        let scrape = json!({ "job_name": "trainyard", "static_configs": [{ "targets": [operator.metrics_address().to_string()] }] });
        let config = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": [scrape] });
        fs::create_dir(&dir)
            .and_then(|()| fs::write(dir.join("config.yaml"), config.to_string()))
            .context("no config")
            .or_fail();

        let mut command = Command::new(program);
        command.current_dir(dir).args(["--config.file=config.yaml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={port}"));
        Some(Self { _daemon: cluster.spawn("prometheus", &mut command).or_fail(), port })
    }

    /// Waits until a query has a result that is a number, and returns all its results.
    #[track_caller]
    pub fn wait_for_data(&self, query: &str) -> Vec<Value> {
        let promtool = programs::from_debian("promtool", PACKAGES).or_fail();
        eventually(&format!("data for {query}"), || {
            let mut ask = Command::new(&promtool);
            ask.args(["query", "--format=json", "instant", &format!("http://{}", self.port), query]);
            let results: Vec<Value> = serde_json::from_str(&ask.run()?)?;
            ensure!(results.iter().any(|result| result.text("/value/1") != "NaN"), "{results:?}");
            Ok(results)
        })
    }
}

/// The queries of the shipped dashboard, as Grafana would send them.
#[track_caller]
pub fn dashboard_queries() -> Vec<String> {
    let text = fs::read_to_string(repository().join("manifests/components/monitoring/dashboard.json"));
    let dashboard: Value = serde_json::from_str(&text.context("no dashboard").or_fail()).context("not JSON").or_fail();
    let targets = dashboard.items("/panels").iter().flat_map(|panel| panel.items("/targets"));
    let queries: Vec<_> = targets.map(|target| target.text("/expr").replace("$__rate_interval", "5m")).collect();
    assert!(!queries.is_empty(), "the dashboard's queries have moved");
    queries
}
