//! `trainyard port-forward`

use std::net::IpAddr;
use std::num::NonZeroU16;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::net::{TcpListener, TcpStream};

use super::Exit;
use super::replica::ReplicaChoice;
use super::session::{Change, Session};
use super::text::plain;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    replica: ReplicaChoice,
    /// PORT, LOCAL:PORT, or :PORT for any free local port
    #[arg(value_name = "PORT", required = true, value_parser = ports)]
    ports: Vec<Ports>,
    /// The local address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    address: IpAddr,
}

#[derive(Clone, Copy, Debug)]
struct Ports {
    local: u16,
    remote: u16,
}

pub async fn run(args: &Args, session: &Session<'_>) -> Result<Exit> {
    let (job, replica) = args.replica.find(session).await?;
    let (namespace, pod) = (&job.meta.namespace, &replica.name);
    let mut listeners = Vec::new();
    for &Ports { local, remote } in &args.ports {
        let listener = TcpListener::bind((args.address, local)).await;
        let listener =
            listener.with_context(|| format!("cannot listen on port {local} (use :{remote} for a free one)"))?;
        session.screen.print([plain(format_args!("forwarding {} to {pod}:{remote}", listener.local_addr()?))]);
        listeners.push(stream::poll_fn(move |context| {
            listener.poll_accept(context).map_ok(|(it, _)| (it, remote)).map(Some)
        }));
    }
    // Each connection finds the pod by its name, so forwarding goes on after the job has restarted.
    let serve = stream::select_all(listeners).err_into().try_for_each_concurrent(None, async |(client, port)| {
        let forwarder = match session.api.forward(namespace, pod, port).await {
            Err(error) if matches!(error.code, Some(401 | 403)) => bail!(error),
            forwarder => forwarder,
        };
        if let Err(error) = async { relay(client, forwarder?, port).await }.await {
            session.screen.warn(&format!("no connection to {pod}:{port}: {error}"));
        }
        Ok(())
    });
    let mut changes = session.changes([&job]);
    let until_deleted = async {
        while let Some(Change::Now(_)) = changes.next().await.transpose()? {}
        bail!("{} was deleted", job.handle())
    };
    tokio::select! {
        _ = tokio::signal::ctrl_c() => Ok(Exit::Interrupted),
        result = serve => result.map(|()| Exit::Success),
        result = until_deleted => result,
    }
}

async fn relay(mut client: TcpStream, mut forwarder: kube::api::Portforwarder, port: u16) -> Result<()> {
    let (mut server, error) =
        forwarder.take_stream(port).zip(forwarder.take_error(port)).context("it was not opened")?;
    // A browser resets connections all the time, so only what the kubelet reports is worth a warning.
    let error = tokio::select! {
        biased;
        Some(error) = error => error,
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return Ok(()),
    };
    bail!(if error.contains("connection refused") { "nothing listens on that port".to_owned() } else { error })
}

fn ports(text: &str) -> Result<Ports, &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let local = if local.is_empty() { Ok(0) } else { local.parse() };
    let ports = local.ok().zip(remote.parse().ok().map(NonZeroU16::get));
    ports.map(|(local, remote)| Ports { local, remote }).ok_or("use numbers up to 65535, such as 6006 or 8080:6006")
}
