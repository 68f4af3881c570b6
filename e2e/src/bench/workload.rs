//! What contenders are asked to do.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use kube::core::{ApiResource, GroupVersionKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// One line of the benchmark. It is written as `pytorch-250x4`, `tf-1x1000`, `start-1x5000`, `watched-2500x2`,
/// `foreign-10000` or `churn-3600`.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(into = "String", try_from = "String")]
pub enum Workload {
    /// Jobs are submitted at once, run and succeed. The operator is restarted while they run.
    Life(Jobs),
    /// Jobs of the kind `PyTorchJob` are submitted at once, and get their pods.
    Start(Jobs),
    /// Jobs run and write to their logs, while the operator looks for silence.
    Watched(Jobs),
    /// This many pods that belong to no job appear.
    Foreign(u32),
    /// This many small jobs succeed and expire, a few at a time.
    Churn(u32),
}

/// Jobs of one shape.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Jobs {
    /// Their kind.
    pub framework: Framework,
    /// How many there are.
    pub count: u32,
    /// How many replicas each has.
    pub replicas: u32,
}

/// A kind of job.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Framework {
    /// A PyTorchJob of a master and workers.
    PyTorch,
    /// A TFJob of workers, each of which is told the address of every other.
    TensorFlow,
}

/// One replica of a job.
#[derive(Clone, Copy)]
pub(super) struct Replica {
    pub role: &'static str,
    pub index: u32,
    pub rank: u32,
}

impl Replica {
    pub fn name(self, job: &str) -> String {
        format!("{job}-{}-{}", self.role, self.index)
    }
}

impl Framework {
    pub(super) fn resource(self) -> ApiResource {
        let kind = match self {
            Self::PyTorch => "PyTorchJob",
            Self::TensorFlow => "TFJob",
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk("kubeflow.org", "v1", kind))
    }

    pub(super) fn container(self) -> &'static str {
        match self {
            Self::PyTorch => "pytorch",
            Self::TensorFlow => "tensorflow",
        }
    }

    /// The spec of a plausible training pod: a command, eight variables and limits.
    pub(super) fn pod_spec(self) -> Value {
        let variable = |number| json!({"name": format!("SETTING_{number}"), "value": format!("value-{number}")});
        json!({
            "restartPolicy": "Never",
            "containers": [{
                "name": self.container(),
                "image": "registry.example/trainer:1",
                "command": ["python", "train.py", "--epochs=10"],
                "env": (0..8).map(variable).collect::<Value>(),
                "resources": {"limits": {"cpu": "4", "memory": "16Gi"}},
            }],
        })
    }
}

impl Jobs {
    pub(super) fn names(self) -> impl Iterator<Item = String> {
        (0..self.count).map(|number| format!("job-{number}"))
    }

    pub(super) fn pods(self) -> usize {
        self.count as usize * self.replicas as usize
    }

    /// A job's replicas by rank. The success of the first is the job's.
    pub(super) fn ranks(self) -> impl DoubleEndedIterator<Item = Replica> {
        (0..self.replicas).map(move |rank| match (self.framework, rank) {
            (Framework::PyTorch, 0) => Replica { role: "master", index: 0, rank },
            (Framework::PyTorch, _) => Replica { role: "worker", index: rank - 1, rank },
            (Framework::TensorFlow, _) => Replica { role: "worker", index: rank, rank },
        })
    }

    pub(super) fn manifest(self, name: &str) -> Value {
        let (field, masters) = match self.framework {
            Framework::PyTorch => ("pytorchReplicaSpecs", 1),
            Framework::TensorFlow => ("tfReplicaSpecs", 0),
        };
        let template = json!({"spec": self.framework.pod_spec()});
        let roles: Map<_, _> = [("Master", masters), ("Worker", self.replicas - masters)]
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .map(|(role, count)| {
                (role.into(), json!({"replicas": count, "restartPolicy": "Never", "template": template}))
            })
            .collect();
        let ApiResource { api_version, kind, .. } = self.framework.resource();
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": {field: roles}})
    }

    /// The nearest that Kubernetes' own Job comes to it.
    pub(super) fn indexed_job(self, name: &str) -> Value {
        let spec = json!({
            "completionMode": "Indexed",
            "completions": self.replicas,
            "parallelism": self.replicas,
            "template": {"spec": self.framework.pod_spec()},
        });
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
    }
}

impl FromStr for Workload {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORMS: &str = "write pytorch-JOBSxREPLICAS, tf-JOBSxREPLICAS, start-JOBSxREPLICAS, watched-JOBSxREPLICAS, foreign-PODS or churn-JOBS, with numbers from 1";
        let number = |text: &str| text.parse().ok().filter(|&number: &u32| number > 0).context(FORMS);
        let (word, size) = text.split_once('-').context(FORMS)?;
        let jobs = |framework| {
            let (count, replicas) = size.split_once('x').context(FORMS)?;
            anyhow::Ok(Jobs { framework, count: number(count)?, replicas: number(replicas)? })
        };
        match word {
            "pytorch" => jobs(Framework::PyTorch).map(Self::Life),
            "tf" => jobs(Framework::TensorFlow).map(Self::Life),
            "start" => jobs(Framework::PyTorch).map(Self::Start),
            "watched" => jobs(Framework::PyTorch).map(Self::Watched),
            "foreign" => number(size).map(Self::Foreign),
            "churn" => number(size).map(Self::Churn),
            _ => bail!(FORMS),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Life(Jobs { framework: Framework::PyTorch, count, replicas }) => {
                write!(out, "pytorch-{count}x{replicas}")
            }
            Self::Life(Jobs { framework: Framework::TensorFlow, count, replicas }) => {
                write!(out, "tf-{count}x{replicas}")
            }
            Self::Start(Jobs { count, replicas, .. }) => write!(out, "start-{count}x{replicas}"),
            Self::Watched(Jobs { count, replicas, .. }) => write!(out, "watched-{count}x{replicas}"),
            Self::Foreign(pods) => write!(out, "foreign-{pods}"),
            Self::Churn(jobs) => write!(out, "churn-{jobs}"),
        }
    }
}

impl From<Workload> for String {
    fn from(workload: Workload) -> Self {
        workload.to_string()
    }
}

impl TryFrom<String> for Workload {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_read_as_it_is_written() {
        for text in ["pytorch-250x4", "tf-1x1000", "start-1x5", "watched-9x2", "foreign-10000", "churn-3600"] {
            assert_eq!(text.parse::<Workload>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_malformed_workload_is_refused_with_the_forms() {
        for text in ["", "pytorch", "pytorch-4", "pytorch-1x0", "mpi-1x4", "churn--1"] {
            assert!(text.parse::<Workload>().unwrap_err().to_string().contains("churn-JOBS"), "{text}");
        }
    }
}
