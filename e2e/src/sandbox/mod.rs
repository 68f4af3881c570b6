//! A throwaway cluster of real Kubernetes programs. It starts no system service, coexists with other sandboxes, and
//! leaves nothing behind but its cache, however the process that started it ends.

mod api;
mod audit;
mod cache;
mod control_plane;
mod credentials;
mod debian;
mod image;
mod node;
mod port;
pub(crate) mod process;
pub mod programs;
mod relay;
mod timeouts;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::json;

pub use self::api::{Api, runtime};
pub(crate) use self::audit::LOG as AUDIT_LOG;
pub use self::audit::Request;
use self::control_plane::ControlPlane;
pub use self::image::{Image, Source};
use self::node::{Hub, Nodes};
pub use self::port::Port;
pub use self::process::{Daemon, Run, exit_code, progress};
use self::process::{Supervisor, join};
pub use self::relay::Relay;

/// Where the operator is installed. The requests of this namespace's service accounts are logged.
pub const OPERATOR_NAMESPACE: &str = "trainyard-system";
/// The name of the first node. Without a real node, tests bind pods to this name and write their statuses.
pub const NODE_NAME: &str = "node-0";
/// The oldest version of Kubernetes that Trainyard supports. Earlier API servers refuse its CRDs.
pub const OLDEST_KUBERNETES: &str = "1.30";
/// The most nodes that a sandbox can have.
pub const MAX_NODES: u8 = 8;
/// The extended resource that every real node advertises. Pods are scheduled by it, but get no device.
pub const GPU: &str = "nvidia.com/gpu";
/// How much of [`GPU`] a node has.
pub const GPUS_PER_NODE: u32 = 4;

/// Where nodes and pods reach the API server and DNS.
const HUB_IP: &str = "10.244.0.1";
/// The addresses of the control plane, the nodes and the pods.
const CLUSTER_RANGE: &str = "10.244.0.0/16";
const SERVICE_RANGE: &str = "10.96.0.0/16";
const API_SERVICE_IP: &str = "10.96.0.1";
const KUBECONFIG: &str = "admin.kubeconfig";

/// How much of a cluster is real.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// etcd, the API server and the controller manager. Pods do not run.
    ControlPlane,
    /// Also a scheduler and nodes that run pods. Needs root.
    Node,
}

impl Tier {
    /// The tier of a sandbox with this many nodes.
    pub fn with_nodes(count: u8) -> Self {
        if count == 0 { Self::ControlPlane } else { Self::Node }
    }

    /// Whether this machine can run it. The error is one line on what is missing.
    pub fn check(self) -> Result<()> {
        match self {
            Self::ControlPlane => Ok(()),
            Self::Node => node::check(),
        }
    }

    /// Fetches this tier's programs and the packages of `images` into the cache, in parallel.
    pub fn fetch(self, images: &[Image]) -> Result<()> {
        self.check()?;
        thread::scope(|scope| {
            let mut others: Vec<_> = images.iter().map(|image| scope.spawn(|| image.fetch())).collect();
            if self == Self::Node {
                others.push(scope.spawn(|| node::system().and_then(|_| Image::BASE.fetch())));
                others.push(scope.spawn(|| programs::node("coredns").map(drop)));
            }
            programs::kubernetes("kubectl")?;
            others.into_iter().try_for_each(join)
        })
    }
}

/// A running cluster, ended when dropped.
pub struct Sandbox {
    api: Api,
    kubectl: PathBuf,
    nodes: Option<Nodes>,
    control_plane: Mutex<ControlPlane>,
    // Fields are dropped in order. This one is last, so that the programs end before their files are removed.
    site: Site,
}

/// Finds one of Kubernetes' servers by its name, and so decides their version.
type FindServer = fn(&str) -> Result<PathBuf>;

/// Where a sandbox's programs run.
struct Site {
    node_count: u8,
    find_server: FindServer,
    /// The port on which the API server listens.
    port: Port,
    hub: Option<Hub>,
    supervisor: Supervisor,
}

impl Site {
    fn prepare(node_count: u8, find_server: FindServer) -> Result<Self> {
        let (port, supervisor) = (Port::reserve()?, Supervisor::start()?);
        let hub = (node_count > 0).then(|| Hub::start(&supervisor, &port)).transpose()?;
        Ok(Self { node_count, find_server, port, hub, supervisor })
    }

    fn tier(&self) -> Tier {
        Tier::with_nodes(self.node_count)
    }

    /// Whether a lost node is noticed in seconds. With one node there is nowhere for its pods to go, and so no need.
    fn has_short_timeouts(&self) -> bool {
        self.node_count > 1
    }

    /// Several nodes get a domain of their own, so that the tests on them show what relies on the usual one.
    fn cluster_domain(&self) -> &'static str {
        if self.node_count > 1 { "nodes.test" } else { "cluster.local" }
    }

    fn hub(&self) -> Result<&Hub> {
        self.hub.as_ref().context("this sandbox has no node")
    }

    fn dir(&self) -> &Path {
        self.supervisor.dir()
    }

    /// A command that runs in the cluster's network and directory.
    fn in_network(&self, program: &Path) -> Command {
        let mut command = self.hub.as_ref().map_or_else(|| Command::new(program), |hub| hub.command(program));
        command.current_dir(self.dir());
        command
    }
}

impl Sandbox {
    /// Fetches what is missing, starts a cluster and waits until it serves. [`Tier::Node`] gives it one node.
    pub fn start(tier: Tier) -> Result<Self> {
        Self::start_with_nodes((tier == Tier::Node).into())
    }

    /// Like [`start`](Self::start), with this many nodes. With several, Kubernetes gives up on a lost one in seconds.
    pub fn start_with_nodes(count: u8) -> Result<Self> {
        ensure!(count <= MAX_NODES, "a sandbox has at most {MAX_NODES} nodes");
        Self::start_with(count, programs::kubernetes)
    }

    /// Like [`start`](Self::start), for a control plane of the [oldest supported Kubernetes](OLDEST_KUBERNETES).
    pub fn start_oldest() -> Result<Self> {
        Self::start_with(0, programs::oldest_kubernetes)
    }

    fn start_with(node_count: u8, find_server: FindServer) -> Result<Self> {
        Tier::with_nodes(node_count).fetch(&[])?;
        let kubectl = programs::kubernetes("kubectl")?;
        let site = Site::prepare(node_count, find_server)?;
        let token = credentials::generate(site.dir())?;
        fs::write(site.dir().join(KUBECONFIG), credentials::kubeconfig(site.dir(), &site.port, &token))?;
        let api = Api::connect(&site.dir().join(KUBECONFIG))?;

        progress("starting the control plane");
        let mut control_plane = ControlPlane::start(&site, &api)?;
        control_plane.start_controllers(&site, &api)?;
        let nodes = (node_count > 0).then(|| Nodes::start(&site, &api, &token)).transpose()?;
        Ok(Self { api, kubectl, nodes, control_plane: Mutex::new(control_plane), site })
    }

    /// Whether the sandbox has nodes, or only a control plane.
    pub fn tier(&self) -> Tier {
        self.site.tier()
    }

    /// The domain under which its DNS serves Services and pods.
    pub fn cluster_domain(&self) -> &'static str {
        self.site.cluster_domain()
    }

    /// Its scratch directory, which every node sees too. Each program's output is under `logs/`.
    pub fn dir(&self) -> &Path {
        self.site.dir()
    }

    /// The administrator's client.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.dir().join(KUBECONFIG)
    }

    /// A kubeconfig for an existing service account.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> Result<PathBuf> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let granted = self.api.post(&path, &json!({"spec": {"expirationSeconds": 30 * 24 * 3600}}))?;
        let token = granted["status"]["token"].as_str().context("the API server granted no token")?;
        let (_, file) = tempfile::Builder::new().suffix(".kubeconfig").tempfile_in(self.dir())?.keep()?;
        fs::write(&file, credentials::kubeconfig(self.dir(), &self.site.port, token))?;
        Ok(file)
    }

    /// A command whose `KUBECONFIG` is the administrator's, for a client such as Helm or Python.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.dir().join("kubectl-cache"));
        command.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1");
        command
    }

    /// kubectl, as the administrator.
    pub fn kubectl(&self) -> Command {
        self.command(&self.kubectl)
    }

    /// Starts a program that ends with the sandbox at the latest, with its output in `logs/<name>`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Daemon> {
        self.site.supervisor.spawn(name, command)
    }

    /// Builds an image and imports it into each node's containerd, unless that has been done.
    pub fn load(&self, image: &Image) -> Result<()> {
        self.nodes()?.load(&self.site, image)
    }

    /// The names of its real nodes: `node-0`, `node-1` and so on.
    pub fn node_names(&self) -> Vec<String> {
        self.nodes.as_ref().map(Nodes::names).unwrap_or_default()
    }

    /// Ends every process of a node at once, unless it is off. Its peers get no word of that, and its files stay.
    pub fn power_off(&self, node: &str) -> Result<()> {
        self.nodes()?.get(node)?.power_off(&self.site)
    }

    /// Boots a node, unless it is on. It is ready afterwards, unless it is [disconnected](Self::disconnect).
    pub fn power_on(&self, node: &str) -> Result<()> {
        self.nodes()?.get(node)?.power_on(&self.site, &self.api)
    }

    /// Drops all traffic between a node and the API server. Its pods run on, and still reach DNS and other pods.
    pub fn disconnect(&self, node: &str) -> Result<()> {
        self.nodes()?.get(node)?.disconnect(&self.site)
    }

    /// Lets that traffic pass again. The node is ready afterwards, unless it is [off](Self::power_off).
    pub fn reconnect(&self, node: &str) -> Result<()> {
        self.nodes()?.get(node)?.reconnect(&self.site, &self.api)
    }

    /// The API server's process, unless it is stopped.
    pub fn api_server_pid(&self) -> Option<u32> {
        self.control_plane().api_server_pid()
    }

    /// Kills the API server. Its port stays reserved, and etcd runs on.
    pub fn stop_api_server(&self) {
        self.control_plane().stop_api_server();
    }

    /// Starts the API server again, killing it first if it runs, and waits until it is ready.
    pub fn restart_api_server(&self) -> Result<()> {
        self.control_plane().start_api_server(&self.site, &self.api)
    }

    /// Restarts the controller manager, whose garbage collector otherwise takes up to 30 s to notice a new CRD.
    pub fn restart_controllers(&self) -> Result<()> {
        self.control_plane().start_controllers(&self.site, &self.api)
    }

    /// The answered requests of the service accounts in [`OPERATOR_NAMESPACE`], in one namespace or in all.
    pub fn requests(&self, namespace: Option<&str>) -> Result<Vec<Request>> {
        audit::read(self.dir(), &namespace.map(|name| format!(r#""namespace":"{name}""#)).unwrap_or_default())
    }

    fn nodes(&self) -> Result<&Nodes> {
        self.nodes.as_ref().context("this sandbox has no node")
    }

    fn control_plane(&self) -> MutexGuard<'_, ControlPlane> {
        self.control_plane.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
