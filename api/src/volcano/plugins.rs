//! `spec.plugins`, with their arguments read.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

/// The most warnings about one plugin's arguments. Each warning becomes an event.
const MAX_WARNINGS: usize = 5;
/// The names that `spec.plugins` may have.
pub(super) const NAMES: [&str; 8] = ["env", "svc", "ssh", "pytorch", "tensorflow", "mpi", "ray", "hcclrank"];
/// The plugins that switch `svc` on too.
pub(super) const FRAMEWORKS: [&str; 4] = ["pytorch", "tensorflow", "mpi", "ray"];

/// A job's plugins, with those that they imply.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Plugins {
    /// Tells each pod its index.
    pub env: Option<Env>,
    /// Gives each pod a host name, and the host names of all the others.
    pub svc: Option<Svc>,
    /// Lets pods log in to each other.
    pub ssh: Option<Ssh>,
    /// Sets up `torch.distributed`.
    pub pytorch: Option<Pytorch>,
    /// Sets `TF_CONFIG`.
    pub tensorflow: Option<Tensorflow>,
    /// Tells `mpirun` its hosts.
    pub mpi: Option<Mpi>,
    /// Starts a Ray cluster.
    pub ray: Option<Ray>,
    /// Annotates pods with their rank, for Ascend's HCCL.
    pub hcclrank: Option<HcclRank>,
    /// What was wrong with their arguments. Volcano accepts such a job, so these are only warnings.
    pub warnings: Vec<String>,
}

impl Plugins {
    /// Reads `spec.plugins`. An unknown name is left to validation.
    pub fn parse(listed: &BTreeMap<String, Vec<String>>) -> Self {
        let mut reader = Reader { listed, warnings: Vec::new() };
        let has_framework = FRAMEWORKS.iter().any(|&name| listed.contains_key(name));
        Self {
            env: reader.read("env"),
            svc: reader.read("svc").map(|SvcArguments(svc, _)| svc).or_else(|| has_framework.then(Svc::default)),
            ssh: reader.read("ssh").or_else(|| listed.contains_key("mpi").then(Ssh::default)),
            pytorch: reader.read("pytorch"),
            tensorflow: reader.read("tensorflow"),
            mpi: reader.read("mpi"),
            ray: reader.read("ray"),
            hcclrank: reader.read("hcclrank"),
            warnings: reader.warnings,
        }
    }
}

/// A plugin's arguments.
trait Arguments: Default {
    /// The field that the flag of this name sets.
    fn setting(&mut self, flag: &str) -> Option<&mut dyn Setting>;
}

macro_rules! arguments {
    ($($(#[$doc:meta])+ $plugin:ident { $($flag:literal => $field:ident: $type:ty = $default:expr,)* })*) => {$(
        $(#[$doc])+
        #[derive(Clone, Debug, Eq, PartialEq)]
        pub struct $plugin {
            $(#[doc = concat!("`--", $flag, "`.")] pub $field: $type,)*
        }

        impl Default for $plugin {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Arguments for $plugin {
            fn setting(&mut self, flag: &str) -> Option<&mut dyn Setting> {
                match flag {
                    $($flag => Some(&mut self.$field),)*
                    _ => None,
                }
            }
        }
    )*};
}

arguments! {
    /// The arguments of `env`, which has none.
    Env {}
    /// The arguments of `svc`.
    Svc {
        "publish-not-ready-addresses" => publish_not_ready_addresses: bool = false,
        "disable-network-policy" => disable_network_policy: bool = false,
    }
    /// The arguments of `svc` that [`Svc`] does not hold.
    #[non_exhaustive]
    SvcOptions {
        "inject-hosts-env" => inject_hosts_env: bool = true,
    }
    /// The arguments of `ssh`.
    Ssh {
        "ssh-key-file-path" => directory: String = Self::ROOT_DIRECTORY.into(),
        "ssh-private-key" => private_key: String = String::new(),
        "ssh-public-key" => public_key: String = String::new(),
        "ssh-port" => port: u16 = 22,
    }
    /// The arguments of `pytorch`.
    Pytorch {
        "master" => master: String = "master".into(),
        "worker" => worker: String = "worker".into(),
        "port" => port: u16 = 23456,
        "wait-master-enabled" => wait: bool = false,
        "wait-master-timeout" => wait_seconds: u32 = 300,
        "wait-master-image" => wait_image: String = "busybox:1.36.1".into(),
    }
    /// The arguments of `tensorflow`.
    Tensorflow {
        "ps" => ps: String = "ps".into(),
        "worker" => worker: String = "worker".into(),
        "chief" => chief: String = "chief".into(),
        "evaluator" => evaluator: String = "evaluator".into(),
        "port" => port: u16 = 2222,
    }
    /// The arguments of `mpi`.
    Mpi {
        "master" => master: String = "master".into(),
        "worker" => worker: String = "worker".into(),
        "port" => port: u16 = 22,
    }
    /// The arguments of `ray`.
    Ray {
        "head" => head: String = "head".into(),
        "headContainer" => head_container: String = "head".into(),
        "worker" => worker: String = "worker".into(),
        "workerContainer" => worker_container: String = "worker".into(),
        "port" => port: u16 = 6379,
        "dashboardPort" => dashboard_port: u16 = 8265,
        "clientPort" => client_port: u16 = 10001,
    }
    /// The arguments of `hcclrank`.
    HcclRank {
        "master" => master: String = "master".into(),
        "worker" => worker: String = "worker".into(),
    }
}

impl SvcOptions {
    /// Reads these arguments from `spec.plugins`. [`Plugins::warnings`] covers what is wrong with them.
    pub fn parse(listed: &BTreeMap<String, Vec<String>>) -> Self {
        let SvcArguments(_, options) = Reader { listed, warnings: Vec::new() }.read("svc").unwrap_or_default();
        options
    }
}

/// All the arguments of `svc`, which are read together.
#[derive(Default)]
struct SvcArguments(Svc, SvcOptions);

impl Arguments for SvcArguments {
    fn setting(&mut self, flag: &str) -> Option<&mut dyn Setting> {
        self.0.setting(flag).or(self.1.setting(flag))
    }
}

impl Ssh {
    /// Where the keys go by default.
    pub const ROOT_DIRECTORY: &str = "/root/.ssh";
}

impl Tensorflow {
    /// The task's role in `TF_CONFIG.cluster`, if it has one.
    pub fn role_of(&self, task: &str) -> Option<&'static str> {
        let roles =
            [(&self.chief, "chief"), (&self.worker, "worker"), (&self.evaluator, "evaluator"), (&self.ps, "ps")];
        roles.into_iter().find(|(name, _)| *name == task).map(|(_, role)| role)
    }
}

/// The value of one flag.
trait Setting {
    /// Parses the value. The error says what a valid value looks like.
    fn set(&mut self, text: &str) -> Result<(), &'static str>;

    /// The value of a flag that is given without one. `None` means that the next argument is its value.
    fn bare(&self) -> Option<&'static str> {
        None
    }
}

impl Setting for String {
    fn set(&mut self, text: &str) -> Result<(), &'static str> {
        text.clone_into(self);
        Ok(())
    }
}

impl Setting for bool {
    fn set(&mut self, text: &str) -> Result<(), &'static str> {
        *self = match text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => return Err("true or false"),
        };
        Ok(())
    }

    fn bare(&self) -> Option<&'static str> {
        Some("true")
    }
}

impl Setting for u16 {
    fn set(&mut self, text: &str) -> Result<(), &'static str> {
        *self = text.parse::<NonZeroU16>().map_err(|_| "a port from 1 to 65535")?.get();
        Ok(())
    }
}

impl Setting for u32 {
    fn set(&mut self, text: &str) -> Result<(), &'static str> {
        *self = text.parse().map_err(|_| "a whole number of seconds")?;
        Ok(())
    }
}

struct Reader<'a> {
    listed: &'a BTreeMap<String, Vec<String>>,
    warnings: Vec<String>,
}

impl Reader<'_> {
    /// Reads flags in Go's forms: `-k=v`, `--k=v`, `-k` followed by `v`, or a bare boolean. Go stops at an unknown
    /// flag, but this goes on, so that a flag of a newer Volcano does not switch off the ones after it.
    ///
    /// No warning quotes a value, which may be a private key.
    fn read<A: Arguments>(&mut self, plugin: &str) -> Option<A> {
        let mut items = self.listed.get(plugin)?.iter().map(String::as_str).enumerate().peekable();
        let mut arguments = A::default();
        let most_warnings = self.warnings.len() + MAX_WARNINGS;
        while let Some((position, item)) = items.next() {
            let mut warn = |what: &str| {
                if self.warnings.len() < most_warnings {
                    self.warnings.push(format!("spec.plugins.{plugin}[{position}]: {what}"));
                }
            };
            let flag = item.strip_prefix("--").or_else(|| item.strip_prefix('-')).unwrap_or_default();
            let (name, attached) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
            let Some(setting) = arguments.setting(name) else {
                warn("this is not one of the plugin's flags, so it is ignored");
                if attached.is_none() {
                    // The next argument is this flag's value, unless it is a flag itself.
                    items.next_if(|(_, next)| !next.starts_with('-'));
                }
                continue;
            };
            let value = attached.or(setting.bare()).or_else(|| items.next().map(|(_, value)| value));
            if let Err(expected) = value.ok_or("a value").and_then(|value| setting.set(value)) {
                warn(&format!("--{name} takes {expected}, so its default is used"));
            }
        }
        Some(arguments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(plugin: &str, arguments: &[&str]) -> Plugins {
        Plugins::parse(&[(plugin.to_owned(), arguments.iter().map(ToString::to_string).collect())].into())
    }

    #[test]
    fn flags_are_read_in_each_of_gos_forms() {
        let plugins = parse("pytorch", &["--master=a=b", "-worker", "w", "--wait-master-enabled", "-port=80"]);
        let (master, worker) = ("a=b".to_owned(), "w".to_owned());
        assert_eq!(plugins.pytorch, Some(Pytorch { master, worker, wait: true, port: 80, ..Pytorch::default() }));
        assert_eq!(plugins.warnings, [""; 0]);
    }

    #[test]
    fn an_unknown_flag_gives_a_warning_and_the_flags_after_it_still_count() {
        for unknown in [&["--prot=1"][..], &["--prot", "1"], &["--prot"], &["prot"]] {
            let plugins = parse("mpi", &[&["--master=m"], unknown, &["--worker=w"]].concat());
            assert_eq!(plugins.mpi, Some(Mpi { master: "m".to_owned(), worker: "w".to_owned(), ..Mpi::default() }));
            assert_eq!(
                plugins.warnings,
                ["spec.plugins.mpi[1]: this is not one of the plugin's flags, so it is ignored"]
            );
        }
        assert_eq!(parse("mpi", &["--prot=1"; 100]).warnings.len(), MAX_WARNINGS);
    }

    #[test]
    fn a_port_out_of_range_gives_the_default_and_a_warning() {
        for port in ["--ssh-port=0", "--ssh-port=65536", "--ssh-port=-1", "--ssh-port"] {
            let plugins = parse("ssh", &[port]);
            assert_eq!((plugins.ssh.unwrap().port, plugins.warnings.len()), (22, 1), "{port}");
        }
    }

    #[test]
    fn a_framework_brings_svc_and_mpi_brings_ssh_too() {
        for framework in FRAMEWORKS {
            let plugins = parse(framework, &[]);
            assert_eq!((plugins.svc.is_some(), plugins.ssh.is_some()), (true, framework == "mpi"));
        }
        assert_eq!(parse("env", &[]).svc, None);
    }
}
