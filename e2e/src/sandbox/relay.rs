//! A network that can fail, between a client and a server on loopback.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, mpsc};
use tokio::task::JoinHandle;

use super::api::runtime;
use super::port::Port;

/// Passes TCP connections on to a server, until it is told to break them. Dropping it closes them all.
pub struct Relay {
    port: Port,
    server: String,
    /// The task that accepts connections. There is none while they are refused.
    listener: Mutex<Option<JoinHandle<()>>>,
    /// Each connection hears of the faults that come after it was opened.
    faults: broadcast::Sender<Order>,
}

/// A fault on its way to the connections. Each drops its copy once it has obeyed.
#[derive(Clone)]
struct Order {
    fault: Fault,
    _pending: mpsc::Sender<()>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Reset,
    Silence,
    StallResponses,
}

impl Relay {
    /// Starts to relay from a port of its own to `server`, which is written as `127.0.0.1:6443`.
    pub fn start(server: &str) -> Result<Self> {
        let (port, faults) = (Port::reserve()?, broadcast::Sender::new(16));
        let relay = Self { port, server: server.to_owned(), listener: Mutex::default(), faults };
        relay.accept()?;
        Ok(relay)
    }

    /// Where clients connect.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// Refuses new connections until [`Relay::accept`]. Open ones carry on.
    pub fn refuse(&self) {
        if let Some(listener) = self.listener().take() {
            listener.abort();
            // The port is closed once the task has ended.
            let _ = runtime().block_on(listener);
        }
    }

    /// Takes new connections again.
    pub fn accept(&self) -> Result<()> {
        let mut listener = self.listener();
        if listener.is_none() {
            let socket = runtime().block_on(TcpListener::bind(self.port.to_string()))?;
            *listener = Some(runtime().spawn(listen(socket, self.server.clone(), self.faults.clone())));
        }
        Ok(())
    }

    /// Resets the connections that are open now, silenced ones too. New ones are not affected.
    pub fn reset(&self) {
        self.inject(Fault::Reset);
    }

    /// Stops passing bytes on the connections that are open now, and keeps them open. New ones are not affected.
    ///
    /// The kernel still answers TCP keep-alive probes, as it does for a proxy that hangs.
    pub fn silence(&self) {
        self.inject(Fault::Silence);
    }

    /// Holds back what the server sends on each open connection until the client next sends on it. So watches go silent,
    /// while new requests work.
    pub fn stall_responses(&self) {
        self.inject(Fault::StallResponses);
    }

    /// Refuses new connections and resets the open ones, so that nothing passes until [`Relay::accept`].
    pub fn disconnect(&self) {
        self.refuse();
        self.reset();
    }

    /// Waits until every connection has obeyed, because one that is in the middle of copying would pass on what the
    /// caller sends next.
    fn inject(&self, fault: Fault) {
        let (pending, mut obeyed) = mpsc::channel(1);
        drop(self.faults.send(Order { fault, _pending: pending }));
        obeyed.blocking_recv();
    }

    fn listener(&self) -> MutexGuard<'_, Option<JoinHandle<()>>> {
        self.listener.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.disconnect();
    }
}

async fn listen(socket: TcpListener, server: String, faults: broadcast::Sender<Order>) {
    while let Ok((client, _)) = socket.accept().await {
        tokio::spawn(forward(client, server.clone(), faults.subscribe()));
    }
}

async fn forward(mut client: TcpStream, server: String, mut faults: broadcast::Receiver<Order>) -> Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut fault = None;
    loop {
        fault = tokio::select! {
            order = faults.recv() => match order.map_or(Fault::Reset, |order| order.fault) {
                // Closing a socket that does not linger sends a reset.
                Fault::Reset => return Ok(client.set_zero_linger()?),
                next => Some(next),
            },
            _ = pass_bytes(&mut client, &mut server, fault) => return Ok(()),
        };
    }
}

async fn pass_bytes(client: &mut TcpStream, server: &mut TcpStream, fault: Option<Fault>) -> Result<()> {
    match fault {
        Some(Fault::Silence) => std::future::pending().await,
        Some(Fault::StallResponses) => drop(client.peek(&mut [0]).await?),
        Some(Fault::Reset) | None => {}
    }
    copy_bidirectional(client, server).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{self, ErrorKind, Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::time::Duration;

    use super::*;

    /// The two ends of a new connection, which has been seen to work.
    fn connect(relay: &Relay, server: &TcpListener) -> io::Result<(TcpStream, TcpStream)> {
        let mut near = TcpStream::connect(relay.port().to_string())?;
        let (mut far, _) = server.accept()?;
        far.write_all(b"x")?;
        near.read_exact(&mut [0])?;
        Ok((near, far))
    }

    #[test]
    fn each_fault_reaches_the_client_as_it_would_from_a_network() {
        let port = Port::reserve().unwrap();
        let (server, relay) = (TcpListener::bind(port.to_string()).unwrap(), Relay::start(&port.to_string()).unwrap());
        let (mut near, mut far) = connect(&relay, &server).unwrap();

        relay.silence();
        far.write_all(b"x").unwrap();
        connect(&relay, &server).unwrap();
        near.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        assert_eq!(near.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);

        relay.disconnect();
        near.set_read_timeout(None).unwrap();
        assert_eq!(near.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(connect(&relay, &server).unwrap_err().kind(), ErrorKind::ConnectionRefused);

        relay.accept().unwrap();
        connect(&relay, &server).unwrap();
    }
}
