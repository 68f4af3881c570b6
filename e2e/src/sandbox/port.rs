//! Loopback ports that stay ours while the program that listens on them is restarted.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// These lie below the ports that the kernel gives to outgoing connections, and below Kubernetes' node ports.
const CANDIDATES: Range<u16> = 20_000..30_000;

/// A free TCP port on the loopback interface. Displays as `127.0.0.1:<port>`.
pub struct Port {
    address: SocketAddr,
    /// Holding the UDP port of the same number tells other sandboxes that this one is taken.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves a port until dropped.
    pub fn reserve() -> Result<Self> {
        let claim = |number| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            let claim = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).is_ok().then_some(Self { address, _claim: claim })
        };
        CANDIDATES.into_iter().find_map(claim).context("no loopback port is free")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.address.port()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(formatter)
    }
}
