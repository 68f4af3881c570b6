//! Running an example, and judging what its ranks printed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};
use trainyard_e2e::{Json, Object, repository};

use crate::trial::Trial;

/// Far above the 0.5 of an untrained model.
const TRAINED: f64 = 0.9;

impl Trial {
    /// Applies a file of `examples/` as a reader would, and returns its job.
    pub fn apply_example(&self, file: &str) -> Object {
        let path = repository().join("examples").join(file);
        let applied = self.kubectl(&["apply", "--output=name", "--filename", path.to_str().unwrap()]);
        let (kind, name) = applied.lines().next().unwrap().split_once('/').unwrap();
        self.object(kind, name)
    }

    /// Applies a file of `examples/` after `edit` has changed its job, and returns the job.
    pub fn apply_edited_example(&self, file: &str, edit: impl FnOnce(&mut Value)) -> Object {
        let text = fs::read_to_string(repository().join("examples").join(file)).unwrap();
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        edit(&mut objects[0]);
        objects.reverse();
        self.apply(json!({"apiVersion": "v1", "kind": "List", "items": objects}))
    }

    /// Waits for these pods to succeed, and returns the results that they printed.
    #[track_caller]
    pub fn results(&self, pods: &[&str]) -> Results {
        let mut logs = String::new();
        for pod in pods {
            assert_eq!(self.wait_stopped(pod).at("/status/containerStatuses/0/state/terminated/exitCode"), 0, "{pod}");
            // Only the last attempt counts, if the pod has restarted in place.
            logs += self.logs(pod).rsplit("begins in place\n").next().unwrap();
        }
        Results(logs)
    }

    /// Asserts that rank `i` ran in `pods[i]` and that all trained one model, whose digest it returns.
    #[track_caller]
    pub fn assert_trained_by(&self, pods: &[&str]) -> String {
        let results = self.results(pods);
        assert_eq!(results.hosts_by_rank(), pods);
        results.assert_one_model(pods.len())
    }
}

/// The joined logs of a finished job.
pub struct Results(pub String);

impl Results {
    /// The `key=value` pairs after each `marker`. Ranks that share a log may print on one line.
    fn records(&self, marker: &str) -> Vec<Value> {
        let pairs = |rest: &str| -> Value {
            rest.lines().next().unwrap_or_default().split(' ').filter_map(|pair| pair.split_once('=')).collect()
        };
        self.0.split(marker).skip(1).map(pairs).collect()
    }

    /// The host of each rank. Fails unless the ranks count up from 0.
    #[track_caller]
    pub fn hosts_by_rank(&self) -> Vec<String> {
        let mut ranks = self.records("result ");
        let rank = |record: &Value| record.text("/rank").parse::<usize>().unwrap();
        ranks.sort_by_key(rank);
        assert!(ranks.iter().map(rank).eq(0..ranks.len()), "{}", self.0);
        ranks.iter().map(|record| record.text("/host").to_owned()).collect()
    }

    /// Asserts that every rank saw this world size and has the same, trained model, whose digest it returns.
    #[track_caller]
    pub fn assert_one_model(&self, world_size: usize) -> String {
        let mut models = BTreeSet::new();
        for rank in self.records("result ") {
            assert_eq!(rank["world_size"], world_size.to_string(), "{rank}");
            assert!(rank.text("/accuracy").parse::<f64>().unwrap() > TRAINED, "{rank}");
            models.insert(rank["model"].as_str().unwrap().to_owned());
        }
        assert_eq!(models.len(), 1, "{}", self.0);
        models.pop_first().unwrap()
    }

    /// How many tasks each worker of a coordinator ran.
    pub fn shares(&self) -> BTreeMap<String, usize> {
        let share = |record: &Value| (record.text("/worker").to_owned(), record.text("/tasks").parse().unwrap());
        self.records("share ").iter().map(share).collect()
    }
}
