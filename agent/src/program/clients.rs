//! The agent's connections. Nothing here blocks, and whatever a client does, it takes a bounded amount of memory.

use std::io::{self, ErrorKind, Read, Write};
use std::mem;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags};
use trainyard_agent::protocol::{LONGEST_LINE, Message, Order, PORT, Report, Stack};

use crate::say;

const MOST_CLIENTS: usize = 8;
/// A client is dropped when this many bytes wait for it beyond what the kernel holds.
const LONGEST_BACKLOG: usize = 2 * LONGEST_LINE;

pub struct Clients {
    listener: Option<TcpListener>,
    /// The oldest comes first.
    connected: Vec<Client>,
    had_operator: bool,
}

impl Clients {
    /// Listens on the pod's loopback. If that fails, there will never be a client.
    pub fn listen() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PORT))
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .inspect_err(|error| say(format_args!("no restart in place, because port {PORT} is not free: {error}")));
        Self { listener: listener.ok(), connected: Vec::new(), had_operator: false }
    }

    /// What to wait for before the next [`exchange`](Self::exchange).
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let listener = self.listener.iter().map(|listener| PollFd::new(listener.as_fd(), PollFlags::POLLIN));
        listener.chain(self.connected.iter().map(|client| {
            let writable = if client.unsent.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
            PollFd::new(client.stream.as_fd(), PollFlags::POLLIN | writable)
        }))
    }

    /// Does a bounded share of the waiting I/O, greets a new client with `report`, and returns the orders that came.
    pub fn exchange(&mut self, report: &Report) -> Vec<Order> {
        let mut orders = Vec::new();
        for client in &mut self.connected {
            client.flush();
            client.receive(&mut orders);
        }
        self.had_operator |= orders.contains(&Order::Attach);
        if let Some(Ok(mut client)) = self.listener.as_ref().map(Client::accept) {
            client.send(&encode(&Message::Report(report.clone())));
            self.make_room();
            self.connected.push(client);
        }
        orders
    }

    /// A newcomer is never refused, or forgotten connections could lock a new leader out. An operator's goes last.
    fn make_room(&mut self) {
        self.connected.retain(|client| client.is_open);
        if self.connected.len() >= MOST_CLIENTS {
            self.connected.remove(self.connected.iter().position(|client| !client.is_operator).unwrap_or(0));
        }
    }

    /// Drops the connections that have ended, and tells whether the last operator has gone since the previous call.
    pub fn sweep(&mut self) -> bool {
        self.connected.retain(|client| client.is_open);
        let has_operator = self.connected.iter().any(|client| client.is_operator);
        mem::replace(&mut self.had_operator, has_operator) && !has_operator
    }

    pub fn broadcast(&mut self, report: &Report) {
        let line = encode(&Message::Report(report.clone()));
        self.connected.iter_mut().for_each(|client| client.send(&line));
    }

    /// Answers every client that has asked for stacks.
    pub fn answer(&mut self, stacks: Vec<Stack>) {
        let line = encode(&Message::Stacks(stacks));
        for client in &mut self.connected {
            if mem::take(&mut client.wants_stacks) {
                client.send(&line);
            }
        }
    }
}

/// A message as a line, with its end.
pub fn encode(message: &Message) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

struct Client {
    stream: TcpStream,
    unfinished_line: Vec<u8>,
    unsent: Vec<u8>,
    is_open: bool,
    is_operator: bool,
    wants_stacks: bool,
}

impl Client {
    fn accept(listener: &TcpListener) -> io::Result<Self> {
        let (stream, _) = listener.accept()?;
        stream.set_nonblocking(true)?;
        // Reports come in quick pairs, and the second would otherwise wait 40 ms for the first one's acknowledgement.
        stream.set_nodelay(true)?;
        let (unfinished_line, unsent) = (Vec::new(), Vec::new());
        Ok(Self { stream, unfinished_line, unsent, is_open: true, is_operator: false, wants_stacks: false })
    }

    fn receive(&mut self, orders: &mut Vec<Order>) {
        let mut buffer = [0; 4096];
        let outcome = self.stream.read(&mut buffer);
        let count = self.transferred(outcome);
        for piece in buffer[..count].split_inclusive(|byte| *byte == b'\n') {
            let ends_line = piece.ends_with(b"\n");
            if self.unfinished_line.len() + piece.len() - usize::from(ends_line) > LONGEST_LINE {
                self.is_open = false;
                return;
            }
            self.unfinished_line.extend(piece);
            // A line that is no known order may come from a later release.
            if ends_line && let Ok(order) = serde_json::from_slice(&mem::take(&mut self.unfinished_line)) {
                self.is_operator |= order == Order::Attach;
                self.wants_stacks |= order == Order::Stacks;
                orders.push(order);
            }
        }
    }

    fn send(&mut self, line: &[u8]) {
        self.is_open &= self.unsent.len() + line.len() <= LONGEST_BACKLOG;
        if self.is_open {
            self.unsent.extend(line);
            self.flush();
        }
    }

    fn flush(&mut self) {
        if !self.unsent.is_empty() {
            let outcome = self.stream.write(&self.unsent);
            let count = self.transferred(outcome);
            self.unsent = self.unsent.split_off(count);
        }
    }

    /// How many bytes a read or write has moved. It notes the end of the connection.
    fn transferred(&mut self, outcome: io::Result<usize>) -> usize {
        self.is_open &= match &outcome {
            Ok(count) => *count > 0,
            Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
        };
        outcome.unwrap_or(0)
    }
}
