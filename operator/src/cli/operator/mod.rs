//! `trainyard operator`

mod flags;

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
pub use flags::{Args, with_two_dashes};
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::cluster::{self, Client, Options};
use crate::telemetry::{self, Telemetry};

pub async fn run(args: Args) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    telemetry::start_logging(args.telemetry.log_level, args.telemetry.log_format);
    let unused = args.unused.given();
    if !unused.is_empty() {
        info!("ignoring flags that have no meaning in Trainyard: {}", unused.join(", "));
    }
    let (kinds, passes, settings) = (args.kinds(), args.load.passes(), args.jobs.settings()?);
    let config = config(args.kubeconfig.as_deref()).await?;
    let telemetry = Arc::new(Telemetry::default());
    for (flag, address) in [
        ("--health-probe-bind-address", &args.telemetry.health_probe_bind_address),
        ("--metrics-bind-address", &args.telemetry.metrics_bind_address),
    ] {
        let listener = address.listen().await.with_context(|| format!("cannot listen where {flag} says"))?;
        if let Some(listener) = listener {
            tokio::spawn(telemetry::serve(listener, telemetry.clone()));
        }
    }
    let election = args.election.candidacy(&config.default_namespace)?;
    let client = Client::new(config, args.load.limits(), telemetry.clone())?;
    info!("Trainyard {}", env!("CARGO_PKG_VERSION"));
    let agent_connections = args.load.agent_connections.into();
    let options = Options { kinds, namespace: args.namespace, settings, passes, agent_connections, election };
    cluster::run(client, options, telemetry, stop).await;
    Ok(())
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn config(file: Option<&Path>) -> anyhow::Result<kube::Config> {
    let Some(file) = file else {
        return kube::Config::infer().await.context("found no cluster: set KUBECONFIG, or pass --kubeconfig");
    };
    Ok(kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &KubeConfigOptions::default()).await?)
}
