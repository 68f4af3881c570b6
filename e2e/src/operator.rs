//! The real `trainyard` program: building it, installing what it needs, and running it beside a sandbox.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use crate::sandbox::{Daemon, OPERATOR_NAMESPACE, Port, Relay, Run, Sandbox, Tier, progress};
use crate::{images, repository};

/// The service account that the operator runs as.
pub const ACCOUNT: &str = "trainyard";

/// The program that `TRAINYARD_BIN` names, else the checkout's, built in the profile of the caller.
pub fn binary() -> Result<&'static Path> {
    static BINARY: OnceLock<Result<PathBuf>> = OnceLock::new();
    let binary = BINARY.get_or_init(|| match env::var_os("TRAINYARD_BIN") {
        Some(path) => Ok(std::path::absolute(path)?),
        None => build("trainyard", &["build", "--workspace"], &[]),
    });
    binary.as_deref().map_err(|error| anyhow!("{error:#}"))
}

/// The agent that `TRAINYARD_AGENT_BIN` names, else the checkout's, linked statically in the profile of the caller.
pub fn agent_binary() -> Result<&'static Path> {
    const STATIC: &[&str] = &["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"];
    static BINARY: OnceLock<Result<PathBuf>> = OnceLock::new();
    let binary = BINARY.get_or_init(|| match env::var_os("TRAINYARD_AGENT_BIN") {
        Some(path) => Ok(std::path::absolute(path)?),
        None => build("trainyard-agent", &["rustc", "--package=trainyard-agent"], STATIC),
    });
    binary.as_deref().map_err(|error| anyhow!("{error:#}"))
}

fn build(program: &str, subcommand: &[&str], last_arguments: &[&str]) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(repository()).args(subcommand).args(["--bin", program]);
    cargo.arg("--message-format=json-render-diagnostics");
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    cargo.args(last_arguments);
    // Cargo sets these for the program it runs. Build scripts that watch them would run again if they leaked back in.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.stderr(Stdio::inherit()).output();
    let output = output.context("cannot run cargo: set TRAINYARD_BIN and TRAINYARD_AGENT_BIN instead")?;
    ensure!(output.status.success(), "{program} does not compile");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten();
    let built = messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from)).last();
    built.context("cargo built no program")
}

/// Installs the CRDs and the operator's account with its shipped rights, but runs no operator.
pub fn install(sandbox: &Sandbox) -> Result<()> {
    install_with(sandbox, &[])
}

/// Applies the manifests for all kinds, with these further components.
pub fn apply_manifests(sandbox: &Sandbox, components: &[&str]) -> Result<()> {
    // kustomize takes no absolute path.
    let folder = tempfile::tempdir()?;
    std::os::unix::fs::symlink(repository().join("manifests"), folder.path().join("manifests"))?;
    let components: Vec<_> = components.iter().map(|name| format!("manifests/components/{name}")).collect();
    let kustomization = json!({ "resources": ["manifests/overlays/all-in-one"], "components": components });
    fs::write(folder.path().join("kustomization.yaml"), kustomization.to_string())?;
    sandbox.kubectl().args(["apply", "--kustomize"]).arg(folder.path()).run().map(drop)
}

/// Does what [`install`] does, with these further components.
pub fn install_with(sandbox: &Sandbox, components: &[&str]) -> Result<()> {
    apply_manifests(sandbox, components)?;
    sandbox.kubectl().args(["delete", "deployments", "--all", "--namespace", OPERATOR_NAMESPACE]).run()?;
    sandbox.kubectl().args(["wait", "--for=condition=Established", "--timeout=3m", "crds", "--all"]).run()?;
    // kubectl does not refresh its list of types for a category that it does not know.
    sandbox.kubectl().arg("api-resources").run()?;
    sandbox.restart_controllers()
}

/// [Installs](install) the operator, and runs it with no flags.
pub fn install_and_start(sandbox: &Sandbox) -> Result<Process> {
    progress("starting the operator");
    install(sandbox)?;
    Process::start(sandbox, &[])
}

/// `trainyard operator`, running on this machine as its service account. Killed when dropped.
///
/// On a sandbox with nodes, starting one loads the operator's image, from which pods copy the agent.
pub struct Process {
    /// The running program.
    pub daemon: Daemon,
    command: Command,
    metrics: Port,
    probes: Port,
}

impl Process {
    /// Starts an operator on a sandbox where it is [installed](install), and waits until it is ready.
    pub fn start(sandbox: &Sandbox, flags: &[&str]) -> Result<Self> {
        let mut process = Self::spawn(sandbox, flags, &[])?;
        process.wait_ready()?;
        Ok(process)
    }

    /// Starts an operator with more environment variables, and does not wait.
    pub fn spawn(sandbox: &Sandbox, flags: &[&str], environment: &[(&str, &str)]) -> Result<Self> {
        Self::spawn_with(sandbox, &sandbox.kubeconfig_of(OPERATOR_NAMESPACE, ACCOUNT)?, flags, environment)
    }

    /// Starts an operator that reaches the API server through a new relay, and does not wait.
    pub fn spawn_behind_relay(sandbox: &Sandbox, flags: &[&str]) -> Result<(Self, Relay)> {
        let file = sandbox.kubeconfig_of(OPERATOR_NAMESPACE, ACCOUNT)?;
        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(&file)?)?;
        let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
        let address = server.as_str().and_then(|url| url.strip_prefix("https://"));
        let relay = Relay::start(address.context("the kubeconfig names no server")?)?;
        *server = format!("https://{}", relay.port()).into();
        fs::write(&file, kubeconfig.to_string())?;
        Ok((Self::spawn_with(sandbox, &file, flags, &[])?, relay))
    }

    fn spawn_with(sandbox: &Sandbox, kubeconfig: &Path, flags: &[&str], environment: &[(&str, &str)]) -> Result<Self> {
        let (metrics, probes) = (Port::reserve()?, Port::reserve()?);
        let mut command = sandbox.command(binary()?);
        if sandbox.tier() == Tier::Node {
            sandbox.load(&images::OPERATOR)?;
            command.env("TRAINYARD_AGENT_IMAGE", images::OPERATOR.name());
            command.env("CUSTOM_CLUSTER_DOMAIN", sandbox.cluster_domain());
        }
        command.env_remove("KUBECONFIG").envs(environment.iter().copied());
        command.args(["operator", "--kubeconfig"]).arg(kubeconfig);
        command.args(["--metrics-bind-address", &metrics.to_string()]);
        command.args(["--health-probe-bind-address", &probes.to_string()]).args(flags);
        let name = format!("operator{}", kubeconfig.file_stem().unwrap_or_default().display());
        Ok(Self { daemon: sandbox.spawn(&name, &mut command)?, command, metrics, probes })
    }

    /// Kills it if it runs, and starts it again with the same flags, ports and log. Does not wait.
    pub fn respawn(&mut self, sandbox: &Sandbox) -> Result<()> {
        self.daemon.kill();
        self.daemon = sandbox.spawn(self.daemon.name(), &mut self.command)?;
        Ok(())
    }

    /// Waits until `/readyz` passes.
    pub fn wait_ready(&mut self) -> Result<()> {
        self.daemon.wait_until(|| fetch(&self.probes, "/readyz")).map(drop)
    }

    /// Asks a probe, such as `/healthz`. Any answer but 200 is an error.
    pub fn probe(&self, path: &str) -> Result<String> {
        fetch(&self.probes, path)
    }

    /// The loopback address of `/metrics`, which stays the same across restarts.
    pub fn metrics_address(&self) -> &Port {
        &self.metrics
    }

    /// The text of `/metrics`.
    pub fn metrics(&self) -> Result<String> {
        fetch(&self.metrics, "/metrics")
    }
}

/// In HTTP/1.0 an answer is never chunked, and ends with the connection.
fn fetch(port: &Port, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect(port.to_string())?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{path}: {}: {body}", head.lines().next().unwrap_or_default());
    Ok(body.to_owned())
}
