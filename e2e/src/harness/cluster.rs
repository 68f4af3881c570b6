//! A sandbox, as tests use it.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use anyhow::Result;

use super::kubelet::Shutdowns;
use super::resources::Resources;
use super::wait::PATIENCE;
use super::{Namespace, Node, Operator, OrFail, eventually};
use crate::operator;
use crate::sandbox::{Image, Sandbox, Tier, progress};

/// A fresh namespace on the control plane and operator that all tests of this binary share.
#[track_caller]
pub fn namespace() -> Namespace {
    static SHARED: LazyLock<Result<Shared>> = LazyLock::new(Shared::start);
    Shared::namespace(&SHARED)
}

/// Whether this machine can run a node. If not, the calling test is skipped as by [`prerequisite`].
#[track_caller]
pub fn node_tier_runs() -> bool {
    prerequisite(Tier::Node.check()).is_some()
}

/// Unwraps something that not every machine has. If it is missing, the calling test is reported as skipped, or fails
/// when `CI=true`.
#[track_caller]
pub fn prerequisite<T>(found: Result<T>) -> Option<T> {
    if let Err(missing) = &found {
        assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "CI runs every test, and {missing:#}");
        progress(format_args!("SKIPPED {}: {missing:#}", std::thread::current().name().unwrap_or("a test")));
    }
    found.ok()
}

struct Shared {
    cluster: Cluster,
    operator: operator::Process,
}

impl Shared {
    fn start() -> Result<Self> {
        let cluster = Cluster::installed()?;
        Ok(Self { operator: operator::Process::start(&cluster, &[])?, cluster })
    }

    #[track_caller]
    fn namespace(shared: &'static Result<Self>) -> Namespace {
        match shared {
            Ok(shared) => shared.cluster.namespace().served_by(&shared.operator),
            Err(error) => panic!("{error:#}"),
        }
    }
}

/// A handle on a [`Sandbox`], whose methods it also has. The sandbox ends with the last handle on it or on anything in
/// it.
#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    resources: Resources,
    shutdowns: OnceLock<Shutdowns>,
    names_given: AtomicUsize,
    sandbox: Sandbox,
}

impl Cluster {
    /// A private control plane with Trainyard's CRDs and RBAC, and no operator yet.
    #[track_caller]
    pub fn start() -> Self {
        Self::installed().or_fail()
    }

    /// A private control plane with nothing installed.
    #[track_caller]
    pub fn bare() -> Self {
        Sandbox::start(Tier::ControlPlane).or_fail().into()
    }

    /// A private cluster with a real node, these images and nothing installed. `None` unless [`node_tier_runs`].
    #[track_caller]
    pub fn with_node(images: &[Image]) -> Option<Self> {
        Self::with_nodes(1, images)
    }

    /// The same, with this many real nodes.
    #[track_caller]
    pub fn with_nodes(count: u8, images: &[Image]) -> Option<Self> {
        if !node_tier_runs() {
            return None;
        }
        let sandbox = Sandbox::start_with_nodes(count).or_fail();
        images.iter().try_for_each(|image| sandbox.load(image)).or_fail();
        Some(sandbox.into())
    }

    fn installed() -> Result<Self> {
        operator::binary()?;
        let sandbox = Sandbox::start(Tier::ControlPlane)?;
        operator::install(&sandbox)?;
        Ok(sandbox.into())
    }

    /// Starts an operator with these flags, and waits until it is ready.
    #[track_caller]
    pub fn operator(&self, flags: &[&str]) -> Operator {
        let mut operator = Operator::spawn(self, flags, &[]);
        operator.wait_ready();
        operator
    }

    /// Its real nodes, in order of name.
    pub fn nodes(&self) -> Vec<Node> {
        self.node_names().iter().map(|name| self.node(name)).collect()
    }

    /// The real node of this name.
    #[track_caller]
    pub fn node(&self, name: &str) -> Node {
        assert!(self.node_names().iter().any(|node| node == name), "there is no real node {name:?}");
        Node::new(self.clone(), name)
    }

    /// Creates a fresh namespace, ready for pods. On a real node, dropping it deletes it.
    #[track_caller]
    pub fn namespace(&self) -> Namespace {
        self.namespace_named(&self.fresh_name("test")).disposable()
    }

    /// The namespace `name`, created if it is missing.
    #[track_caller]
    pub fn namespace_named(&self, name: &str) -> Namespace {
        let namespace = serde_json::json!({"metadata": {"name": name}});
        eventually("the namespace's default service account", || {
            let account = self.api().get(&format!("/api/v1/namespaces/{name}/serviceaccounts/default"));
            if account.is_err() {
                // This fails if the namespace exists already. Only its account shows that it is ready for pods.
                let _ = self.api().post("/api/v1/namespaces", &namespace);
            }
            account
        });
        Namespace::new(self.clone(), name)
    }

    /// A name that this cluster has not given out yet. All have the same length, so that none contains another.
    pub(super) fn fresh_name(&self, prefix: &str) -> String {
        format!("{prefix}-{:04}", self.0.names_given.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn path(&self, kind: &str, namespace: &str) -> Result<String> {
        self.0.resources.path(self.api(), kind, namespace)
    }

    pub(super) fn shutdowns(&self) -> &Shutdowns {
        self.0.shutdowns.get_or_init(|| Shutdowns::start(self.api()))
    }

    /// How long to wait for anything. Real pods take longer than those whose statuses a test writes.
    pub(super) fn patience(&self) -> Duration {
        match self.tier() {
            Tier::ControlPlane => PATIENCE,
            Tier::Node => 5 * PATIENCE,
        }
    }
}

impl From<Sandbox> for Cluster {
    fn from(sandbox: Sandbox) -> Self {
        let (resources, shutdowns, names_given) = Default::default();
        Self(Arc::new(Inner { resources, shutdowns, names_given, sandbox }))
    }
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0.sandbox
    }
}
