//! The operator's flags. Those of Kubeflow's Training Operator keep their names, and Go's ways of writing them.

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, anyhow};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args as _};
use tracing::level_filters::LevelFilter;
use trainyard_api::common::{HumanDuration, Recovery, ServiceMode, Supervision};
use trainyard_engine::kinds::{KINDS, Kind, Settings, kubeflow, run_policy, supervision};

use crate::cluster::{self, Limits};
use crate::telemetry::{Address, LogFormat};

const INIT_TEMPLATE: &str = "/etc/config/initContainer.yaml";

#[derive(Debug, clap::Args)]
#[command(args_override_self = true, allow_negative_numbers = true)]
pub struct Args {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Serve only this namespace [default: all]
    #[arg(long, env = "KUBEFLOW_NAMESPACE", default_value = "", hide_default_value = true, value_parser = namespace)]
    pub namespace: String,
    /// Serve only these kinds; can be repeated [default: every kind whose CRD is Trainyard's]
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = Kind::named)]
    enable_scheme: Vec<&'static Kind>,
    #[command(flatten)]
    pub jobs: Jobs,
    #[command(flatten)]
    pub election: Election,
    #[command(flatten)]
    pub load: Load,
    #[command(flatten)]
    pub telemetry: Telemetry,
    #[command(flatten)]
    pub unused: Unused,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Jobs")]
pub struct Jobs {
    /// Gang-schedule jobs: "volcano", or the name of a scheduler-plugins scheduler
    #[arg(long, value_name = "NAME")]
    gang_scheduler_name: Option<String>,
    /// Recovery settings for Kubeflow jobs that have none
    #[arg(long, value_name = "YAML", value_parser = run_policy::parse_recovery)]
    default_recovery: Option<Recovery>,
    /// The Services of Kubeflow jobs that do not choose: `PerReplica`, or one `PerJob`
    #[arg(long, value_name = "MODE", default_value = "PerReplica")]
    default_services: ServiceMode,
    /// Supervision settings for jobs that have none
    #[arg(long, value_name = "YAML", value_parser = supervision::parse_supervision)]
    default_supervision: Option<Supervision>,
    /// The image that brings the agent to jobs that restart in place: the operator's own [default: none]
    #[arg(long, value_name = "IMAGE", env = "TRAINYARD_AGENT_IMAGE")]
    agent_image: Option<String>,
    /// Read pods' logs, for root causes, hangs and progress
    #[arg(
        long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new(),
        num_args = 0..=1, require_equals = true, default_value_t = true, default_missing_value = "true",
    )]
    read_logs: bool,
    /// Give a job in one of Kueue's queues a Workload, unless Kueue does
    #[arg(
        long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new(),
        num_args = 0..=1, require_equals = true, default_value_t = true, default_missing_value = "true",
    )]
    kueue_workloads: bool,
    /// Warn of a job that has written nothing for this long; 0 for never
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = duration)]
    silence_warning: Duration,
    /// The cluster's DNS domain, for host names and search domains
    #[arg(long, value_name = "DOMAIN", env = "CUSTOM_CLUSTER_DOMAIN")]
    cluster_domain: Option<String>,
    /// The image that brings kubectl to MPI launchers
    #[arg(long, value_name = "IMAGE", default_value_t = Settings::default().kubectl_delivery_image)]
    mpi_kubectl_delivery_image: String,
    /// Make PyTorch workers wait for their master's name in an init container of this image
    #[arg(long, value_name = "IMAGE")]
    pytorch_init_container_image: Option<String>,
    /// How often that container tries
    #[arg(long, value_name = "COUNT", default_value_t = Settings::default().pytorch_init_max_tries)]
    pytorch_init_container_max_tries: u32,
    /// A list of containers that replaces that one. The default file need not exist
    #[arg(long, value_name = "FILE", default_value = INIT_TEMPLATE)]
    pytorch_init_container_template_file: PathBuf,
    /// Let a DaskJob's Service be a LoadBalancer or have external IPs
    #[arg(long)]
    allow_dask_external_services: bool,
    /// How long after a job's end a container that a webhook injected may work on
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    injected_container_grace: Duration,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Leader election")]
pub struct Election {
    /// Act only while holding a Lease, so that several replicas can run
    #[arg(
        long = "leader-elect", value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new(),
        num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true",
    )]
    enabled: bool,
    /// The Lease's name
    #[arg(long = "leader-election-id", value_name = "NAME", default_value = "1ca428e5.training-operator.kubeflow.org")]
    lease_name: String,
    /// The Lease's namespace [default: the pod's, or the kubeconfig's]
    #[arg(long = "leader-election-namespace", value_name = "NAME", env = "MY_POD_NAMESPACE", value_parser = namespace)]
    lease_namespace: Option<String>,
    /// How long a leader may be silent before another takes over
    #[arg(long = "leader-election-lease-duration", value_name = "TIME", default_value = "15s")]
    #[arg(value_parser = lease_seconds)]
    lease_seconds: u16,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Load on the API server")]
pub struct Load {
    /// The most requests in flight
    #[arg(long, value_name = "COUNT", default_value = "32")]
    kube_api_in_flight: NonZeroU16,
    /// The most requests a second [default: no limit]
    #[arg(long, value_name = "RATE", value_parser = spacing)]
    kube_api_qps: Option<Duration>,
    /// How many requests may go at once under --kube-api-qps
    #[arg(long, value_name = "COUNT", default_value_t = 30)]
    kube_api_burst: u16,
    /// The most agents to stay connected to. Further pods are recreated when their job restarts
    #[arg(long, value_name = "COUNT", default_value_t = 1000)]
    pub agent_connections: u16,
    /// How many jobs to work on at once, if that is more than --kube-api-in-flight
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    controller_threads: u16,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Metrics, probes and logs")]
pub struct Telemetry {
    /// Where to serve /metrics; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8080")]
    pub metrics_bind_address: Address,
    /// Where to serve /healthz and /readyz; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8081")]
    pub health_probe_bind_address: Address,
    /// The least level to log: error, warn, info, debug or trace
    #[arg(long, alias = "zap-log-level", value_name = "LEVEL", default_value = "info", value_parser = log_level)]
    pub log_level: LevelFilter,
    /// The form of log lines
    #[arg(long, alias = "zap-encoder", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
}

/// Flags that have no meaning here.
#[derive(Debug, clap::Args)]
pub struct Unused {
    #[arg(long, hide = true)]
    webhook_server_port: Option<String>,
    #[arg(long, hide = true)]
    webhook_service_name: Option<String>,
    #[arg(long, hide = true)]
    webhook_secret_name: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    zap_devel: Option<String>,
    #[arg(long, hide = true)]
    zap_stacktrace_level: Option<String>,
    #[arg(long, hide = true)]
    zap_time_encoding: Option<String>,
}

impl Args {
    /// The kinds to serve, each once.
    pub fn kinds(&self) -> Vec<&'static Kind> {
        KINDS
            .iter()
            .copied()
            .filter(|kind| self.enable_scheme.is_empty() || self.enable_scheme.contains(kind))
            .collect()
    }
}

impl Jobs {
    /// A faulty template stops the operator here, before it could fail a job.
    pub fn settings(self) -> anyhow::Result<Settings> {
        let file = &self.pytorch_init_container_template_file;
        let pytorch_init_template =
            match fs::read_to_string(file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && file == Path::new(INIT_TEMPLATE) => None,
                text => Some(text.with_context(|| {
                    format!("cannot read --pytorch-init-container-template-file {}", file.display())
                })?),
            };
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let settings = Settings {
            gang_scheduler: given(self.gang_scheduler_name),
            default_recovery: self.default_recovery,
            default_services: self.default_services,
            cluster_domain: given(self.cluster_domain),
            pytorch_init_image: given(self.pytorch_init_container_image),
            pytorch_init_max_tries: self.pytorch_init_container_max_tries,
            pytorch_init_template,
            kubectl_delivery_image: self.mpi_kubectl_delivery_image,
            allow_dask_external_services: self.allow_dask_external_services,
            injected_container_grace: self.injected_container_grace,
            read_logs: self.read_logs,
            kueue_workloads: self.kueue_workloads,
            silence_warning: Some(self.silence_warning).filter(|time| !time.is_zero()),
            default_supervision: self.default_supervision,
            agent_image: given(self.agent_image),
        };
        kubeflow::pytorch_init_containers(&settings, "job-master-0").map_err(|fault| anyhow!(fault))?;
        Ok(settings)
    }
}

impl Election {
    /// This process as a candidate, if there is an election.
    pub fn candidacy(self, own_namespace: &str) -> anyhow::Result<Option<cluster::Election>> {
        let host = env::var("MY_POD_NAME").or_else(|_| env::var("HOSTNAME")).unwrap_or_else(|_| "trainyard".to_owned());
        let identity =
            format!("{host}_{:016x}", getrandom::u64().map_err(|error| anyhow!("no random bytes: {error}"))?);
        let namespace =
            self.lease_namespace.filter(|name| !name.is_empty()).unwrap_or_else(|| own_namespace.to_owned());
        Ok(self.enabled.then_some(cluster::Election {
            namespace,
            name: self.lease_name,
            seconds: self.lease_seconds,
            identity,
        }))
    }
}

impl Load {
    pub fn limits(&self) -> Limits {
        Limits {
            in_flight: self.kube_api_in_flight.get().into(),
            spacing: self.kube_api_qps.unwrap_or_default(),
            burst: self.kube_api_burst.into(),
        }
    }

    /// A pass always waits for a request, so this many keep the requests at their cap. More would only hold memory.
    pub fn passes(&self) -> usize {
        self.limits().in_flight.max(self.controller_threads.into())
    }
}

impl Unused {
    pub fn given(&self) -> Vec<&'static str> {
        let flags = [
            ("--webhook-server-port", &self.webhook_server_port),
            ("--webhook-service-name", &self.webhook_service_name),
            ("--webhook-secret-name", &self.webhook_secret_name),
            ("--zap-devel", &self.zap_devel),
            ("--zap-stacktrace-level", &self.zap_stacktrace_level),
            ("--zap-time-encoding", &self.zap_time_encoding),
        ];
        flags.into_iter().filter(|(_, value)| value.is_some()).map(|(flag, _)| flag).collect()
    }
}

/// The program's arguments, with a second dash for each of the operator's flags that has only one, as Go allows.
pub fn with_two_dashes(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.collect();
    if arguments.get(1).is_some_and(|command| command == "operator") {
        let command = Args::augment_args(clap::Command::new("operator"));
        let names = command
            .get_arguments()
            .flat_map(|flag| flag.get_all_aliases().into_iter().flatten().chain(flag.get_long()));
        let names: Vec<_> = names.chain(["help"]).collect();
        for argument in &mut arguments {
            let name = argument.to_str().and_then(|text| text.strip_prefix('-')?.split('=').next());
            if name.is_some_and(|name| names.contains(&name)) {
                *argument = format!("-{}", argument.display()).into();
            }
        }
    }
    arguments
}

fn namespace(name: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    name.chars().all(allowed).then(|| name.to_owned()).ok_or("name one namespace, in lower case")
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed = serde_json::from_value::<HumanDuration>(text.into());
    parsed.map(|duration| duration.0).map_err(|_| "use a time such as 90s or 2m".to_owned())
}

fn lease_seconds(text: &str) -> Result<u16, String> {
    let seconds = duration(text)?.as_secs().try_into().ok().filter(|seconds| (3..=3600).contains(seconds));
    seconds.ok_or_else(|| "use a time from 3s to 1h".to_owned())
}

/// The time between requests at a rate. As in Go's client, a rate that is not positive sets no limit.
fn spacing(rate: &str) -> Result<Duration, &'static str> {
    match rate.parse::<f64>() {
        Ok(..=0.0) => Ok(Duration::ZERO),
        Ok(rate @ 0.01..) => Ok(Duration::from_secs_f64(rate.recip())),
        _ => Err("use a number from 0.01 up, or 0 for no limit"),
    }
}

/// Also takes zap's levels, among which a number asks for detail.
fn log_level(text: &str) -> Result<LevelFilter, &'static str> {
    match text.to_lowercase().as_str() {
        "error" | "panic" => Ok(LevelFilter::ERROR),
        "warn" => Ok(LevelFilter::WARN),
        "info" | "0" => Ok(LevelFilter::INFO),
        "trace" => Ok(LevelFilter::TRACE),
        other if other == "debug" || other.parse::<u8>().is_ok() => Ok(LevelFilter::DEBUG),
        _ => Err("use error, warn, info, debug or trace"),
    }
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;
    use trainyard_engine::kinds::{MPI_JOB, TF_JOB};

    use super::*;

    fn parse(flags: &str) -> Result<Args, clap::Error> {
        let arguments = with_two_dashes(["trainyard", "operator"].into_iter().chain(flags.split(' ')).map(Into::into));
        Args::from_arg_matches(&Args::augment_args(clap::Command::new("")).try_get_matches_from(&arguments[1..])?)
    }

    #[test]
    fn a_boolean_is_written_as_in_go_and_the_last_one_wins() {
        for (flags, enabled) in [
            ("--leader-elect", true),
            ("-leader-elect --namespace a", true),
            ("--leader-elect=1", true),
            ("-leader-elect=F", false),
            ("--leader-elect --leader-elect=false", false),
            ("--namespace a", false),
        ] {
            assert_eq!(parse(flags).unwrap().election.enabled, enabled, "{flags}");
        }
    }

    #[test]
    fn a_kind_that_is_enabled_twice_is_served_once() {
        let args = parse("-enable-scheme=MPIJob --enable-scheme tfjob,mpijob").unwrap();
        assert_eq!(args.kinds(), [&TF_JOB, &MPI_JOB]);
    }

    #[test]
    fn a_rate_spaces_requests_unless_it_is_not_positive() {
        for (flags, millis) in [("--kube-api-qps 20", 50), ("--kube-api-qps -1", 0), ("--kube-api-burst 5", 0)] {
            assert_eq!(parse(flags).unwrap().load.limits().spacing, Duration::from_millis(millis), "{flags}");
        }
    }

    #[test]
    fn zaps_level_and_encoder_are_honoured_and_its_other_flags_are_named() {
        let args = parse("-zap-log-level 5 --zap-encoder=json --zap-devel --webhook-server-port 9443").unwrap();
        assert_eq!((args.telemetry.log_level, args.telemetry.log_format), (LevelFilter::DEBUG, LogFormat::Json));
        assert_eq!(args.unused.given(), ["--webhook-server-port", "--zap-devel"]);
    }

    #[test]
    fn a_bad_value_is_refused_with_its_flag() {
        for flag in [
            "--kube-api-qps=NaN",
            "--kube-api-qps=1e-300",
            "--kube-api-in-flight=0",
            "--namespace=a,b",
            "--log-level=loud",
            "--metrics-bind-address=8080",
            "--leader-election-lease-duration=1s",
        ] {
            assert!(parse(flag).unwrap_err().to_string().contains(flag.split('=').next().unwrap()), "{flag}");
        }
    }

    #[test]
    fn a_template_that_is_missing_or_faulty_stops_the_operator() {
        let settings =
            |file: &str| parse(&format!("--pytorch-init-container-template-file={file}")).unwrap().jobs.settings();
        assert!(settings("missing.yaml").unwrap_err().to_string().contains("cannot read"));
        assert!(settings("Cargo.toml").unwrap_err().to_string().contains("must be a YAML list of containers"));
    }
}
