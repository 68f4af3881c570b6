//! The kinds that are served, and how a job of one of them is read and planned.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use trainyard_api::common::{JobStatus, Problem, Training};
use trainyard_api::kubeflow::{
    JAXJobSpec, KubeflowSpec, MPIJobSpec, PaddleJobSpec, PyTorchJobSpec, TFJobSpec, XGBoostJobSpec, mpi_v2beta1,
};

use super::behaviour::{Behaviour, Input, Report};
use super::{dask, kubeflow, kueue, supervision, volcano};
use crate::blueprint::{Blueprint, JobMeta, Labels};
use crate::event::Event;
use crate::observed::Observed;
use crate::observed::metadata::Metadata;
use crate::plan::Plan;
use crate::resource::{Resource, WORKLOAD};

/// Every kind that Trainyard serves.
pub static KINDS: &[&Kind] =
    &[&TF_JOB, &PYTORCH_JOB, &XGBOOST_JOB, &MPI_JOB, &JAX_JOB, &PADDLE_JOB, &DASK_JOB, &VOLCANO_JOB];

/// TFJob.
pub static TF_JOB: Kind = Kind {
    resource: &Resource::new(kubeflow::API_VERSION, "TFJob", "tfjobs"),
    crd: TFJobSpec::crd,
    alias: None,
    behaviour: &kubeflow::TENSORFLOW,
};
/// PyTorchJob.
pub static PYTORCH_JOB: Kind = Kind {
    resource: &Resource::new(kubeflow::API_VERSION, "PyTorchJob", "pytorchjobs"),
    crd: PyTorchJobSpec::crd,
    alias: None,
    behaviour: &kubeflow::PYTORCH,
};
/// XGBoostJob.
pub static XGBOOST_JOB: Kind = Kind {
    resource: &Resource::new(kubeflow::API_VERSION, "XGBoostJob", "xgboostjobs"),
    crd: XGBoostJobSpec::crd,
    alias: None,
    behaviour: &kubeflow::XGBOOST,
};
/// MPIJob.
pub static MPI_JOB: Kind =
    Kind { resource: kubeflow::mpi::V1, crd: MPIJobSpec::crd, alias: None, behaviour: &kubeflow::mpi::BEHAVIOUR };
/// MPIJob as mpi-operator's manifests have it. It is not among [`KINDS`], since [`MPI_JOB`] lists the same jobs.
pub static MPI_JOB_V2BETA1: Kind = Kind {
    resource: kubeflow::mpi::V2BETA1,
    crd: mpi_v2beta1::Spec::crd,
    alias: None,
    behaviour: &kubeflow::mpi::BEHAVIOUR,
};
/// JAXJob.
pub static JAX_JOB: Kind = Kind {
    resource: &Resource::new(kubeflow::API_VERSION, "JAXJob", "jaxjobs"),
    crd: JAXJobSpec::crd,
    alias: None,
    behaviour: &kubeflow::JAX,
};
/// PaddleJob.
pub static PADDLE_JOB: Kind = Kind {
    resource: &Resource::new(kubeflow::API_VERSION, "PaddleJob", "paddlejobs"),
    crd: PaddleJobSpec::crd,
    alias: None,
    behaviour: &kubeflow::PADDLE,
};
/// DaskJob.
pub static DASK_JOB: Kind = Kind {
    resource: &Resource::new("kubernetes.dask.org/v1", "DaskJob", "daskjobs"),
    crd: trainyard_api::dask::crd,
    alias: None,
    behaviour: &dask::BEHAVIOUR,
};
/// Volcano's Job.
pub static VOLCANO_JOB: Kind = Kind {
    resource: volcano::JOB,
    crd: trainyard_api::volcano::crd,
    alias: Some("vcjob"),
    behaviour: &volcano::BEHAVIOUR,
};

/// One version of one CRD, and the behaviour that its jobs have.
#[derive(Debug)]
pub struct Kind {
    /// The API that its jobs are read and written through.
    pub resource: &'static Resource,
    /// The CRD that defines that API.
    pub crd: fn() -> CustomResourceDefinition,
    /// What to call it, if kubectl takes its own name for another type.
    pub alias: Option<&'static str>,
    /// How its jobs run.
    pub behaviour: &'static Behaviour,
}

/// A plan, with what it takes to carry it out.
pub struct Planned {
    /// What to record and do.
    pub plan: Plan,
    /// What the plan's objects are rendered from. A job whose spec cannot be decoded has none, and no work.
    pub blueprint: Option<Blueprint>,
    /// The plan's status, in the kind's own form.
    pub status: Value,
}

/// A job as the API server stores it. Spec and status stay text, which is several times smaller than any decoded form,
/// and means that a job which cannot be decoded harms no other.
#[derive(Clone, Debug)]
pub struct StoredJob {
    /// The kind that it was read as.
    pub kind: &'static Kind,
    /// Which job it is.
    pub meta: Arc<JobMeta>,
    /// The `resourceVersion` of this state.
    pub version: u64,
    /// Whether it is being deleted.
    pub leaving: bool,
    /// Its spec, as JSON.
    pub spec: Arc<str>,
    /// Its status, as JSON.
    pub status: Arc<str>,
}

impl Kind {
    /// The kind with this `apiVersion` and `kind`.
    pub fn find(api_version: &str, kind: &str) -> Option<&'static Self> {
        let mut all = KINDS.iter().copied().chain([&MPI_JOB_V2BETA1]);
        all.find(|known| known.resource.kind == kind && known.resource.api_version == api_version)
    }

    /// The one of [`KINDS`] that lists this kind's jobs.
    pub fn listed_as(&'static self) -> &'static Self {
        if self == &MPI_JOB_V2BETA1 { &MPI_JOB } else { self }
    }

    /// The key of the label by which its jobs' objects of a type are watched. Kueue's own Workloads have only Kueue's.
    pub fn watch_label(&self, resource: &Resource) -> &'static str {
        if resource == WORKLOAD { kueue::JOB_UID_LABEL } else { self.behaviour.watch_label }
    }

    /// The kind that a person means by any name that kubectl takes for it, in any case: `PyTorchJob`, `vcjob`,
    /// `tfjobs.kubeflow.org`.
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let name = name.to_ascii_lowercase();
        let (name, suffix) = name.split_once('.').unwrap_or((&name, ""));
        let candidates = || {
            KINDS.iter().copied().filter(|kind| {
                let (group, version) = kind.resource.api_version.split_once('/').unwrap_or_default();
                ["", group, &format!("{version}.{group}")].contains(&suffix)
            })
        };
        let is_short = |kind: &&Self| (kind.crd)().spec.names.short_names.into_iter().flatten().any(|it| it == name);
        candidates()
            .find(|kind| {
                kind.resource.kind.eq_ignore_ascii_case(name)
                    || kind.resource.plural == name
                    || kind.alias == Some(name)
            })
            .or_else(|| candidates().find(is_short))
            .ok_or_else(|| {
                format!("use one of {}", KINDS.iter().map(|kind| kind.resource.kind).collect::<Vec<_>>().join(", "))
            })
    }

    /// Its name in `kind/name`.
    pub fn handle(&self) -> String {
        self.alias.unwrap_or(self.resource.kind).to_lowercase()
    }

    /// The common status in a stored one, which may be null.
    pub fn read_status(&self, stored: &Value) -> serde_json::Result<JobStatus> {
        if stored.is_null() { Ok(JobStatus::default()) } else { (self.behaviour.status.read)(stored) }
    }

    /// Reads a job of this kind from JSON.
    pub fn read_job(&'static self, json: &str) -> serde_json::Result<StoredJob> {
        #[derive(Deserialize)]
        struct Fields<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a, Labels, Labels>,
            spec: Option<&'a RawValue>,
            status: Option<&'a RawValue>,
        }
        let Fields { metadata, spec, status } = serde_json::from_str(json)?;
        let (version, leaving) = (metadata.version(), metadata.is_leaving());
        let annotations = metadata.annotations.into_iter().flatten();
        let meta = JobMeta {
            name: metadata.name.into_owned(),
            namespace: metadata.namespace.into_owned(),
            uid: metadata.uid.into_owned(),
            generation: metadata.generation,
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            annotations: annotations
                .filter(|(key, _)| key != "kubectl.kubernetes.io/last-applied-configuration")
                .collect(),
        };
        let (spec, status) = (spec.map_or("{}", RawValue::get).into(), status.map_or("null", RawValue::get).into());
        Ok(StoredJob { kind: self, meta: Arc::new(meta), version, leaving, spec, status })
    }

    /// Turns a job into data for the engine. It fails only if the spec cannot be decoded.
    pub fn blueprint(&self, input: &Input<'_>) -> Result<Blueprint, Problem> {
        let mut blueprint = (self.behaviour.blueprint)(self.resource, input)?;
        blueprint.policy.grace_after_end = input.settings.injected_container_grace;
        supervision::add_supervision(&mut blueprint, input);
        Ok(blueprint)
    }

    /// Plans for one job, unless another controller runs it. It fails only if the stored status cannot be read.
    pub fn plan(
        &self,
        input: &Input<'_>,
        observed: &Observed<'_>,
        now: Timestamp,
    ) -> serde_json::Result<Option<Planned>> {
        let (stored, training) = (self.read_status(input.status)?, Training::from_status(input.status)?);
        let (plan, blueprint) = match self.blueprint(input) {
            Ok(blueprint) if blueprint.policy.managed_elsewhere => return Ok(None),
            Ok(blueprint) if let Some(why) = blueprint.policy.left_alone => {
                return Ok(Some(left_alone(input, stored, why)));
            }
            Ok(blueprint) => {
                let blueprint = kueue::add_quota(self.resource, blueprint, input, &training, observed.owned);
                (crate::plan(&blueprint, &stored, &training, observed, now), Some(blueprint))
            }
            Err(problem) => {
                let plan = crate::plan_undecodable(self.resource, input.job, &problem, &stored, observed, now);
                (Plan { training, ..plan }, None)
            }
        };
        let (status, pod_counts) = (&plan.status, &plan.pod_counts);
        let report = Report { status, stored: input.status, blueprint: blueprint.as_ref(), pod_counts, now };
        let mut status = (self.behaviour.status.write)(&report)?;
        plan.training.write_to(&mut status)?;
        Ok(Some(Planned { plan, blueprint, status }))
    }
}

/// The plan that only says why a job gets no other.
fn left_alone(input: &Input<'_>, stored: JobStatus, why: &str) -> Planned {
    let mut status = input.status.clone();
    if let Some(fields) = status.as_object_mut() {
        fields.insert("message".to_owned(), why.into());
    }
    let plan = Plan { status: stored, events: vec![Event::warning("LeftAlone", why)], ..Plan::default() };
    Planned { plan, blueprint: None, status }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.resource == other.resource
    }
}
