use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How the pods of a Kubeflow job get their names in the cluster's DNS.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[non_exhaustive]
pub enum ServiceMode {
    /// Each replica has a headless Service of its own name.
    #[default]
    PerReplica,
    /// One headless Service, of the job's name, makes each pod `<pod>.<job>`.
    PerJob,
}

impl FromStr for ServiceMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "PerReplica" => Ok(Self::PerReplica),
            "PerJob" => Ok(Self::PerJob),
            _ => Err("use PerReplica or PerJob"),
        }
    }
}
