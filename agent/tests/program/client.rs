//! A connection to the agent in a container.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};

use trainyard_agent::protocol::{Failure, LONGEST_LINE, Message, Order, PORT, Report, Stack, VERSION};

use crate::container::{Container, PATIENCE, eventually};

pub struct Client {
    pub stream: TcpStream,
    lines: BufReader<TcpStream>,
    /// The latest report that has been read.
    pub report: Report,
}

impl Client {
    /// Connects, and reads the first report.
    pub fn connect(container: &Container) -> Self {
        let connect = || eventually("the agent to listen", || TcpStream::connect((Ipv4Addr::LOCALHOST, PORT)).ok());
        let stream = container.in_network(connect);
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        let mut client = Self { lines: BufReader::new(stream.try_clone().unwrap()), stream, report: Report::default() };
        client.wait(|report| report.version == VERSION);
        client
    }

    /// Connects as an operator, and waits until the agent knows that.
    pub fn attach(container: &Container) -> Self {
        let mut client = Self::connect(container);
        client.send(Order::Attach);
        client.settle();
        client
    }

    pub fn send(&mut self, order: Order) {
        self.send_all(&[order]);
    }

    /// Sends orders in one packet.
    pub fn send_all(&mut self, orders: &[Order]) {
        let lines: String = orders.iter().map(|order| serde_json::to_string(order).unwrap() + "\n").collect();
        self.stream.write_all(lines.as_bytes()).unwrap();
    }

    /// Waits until the agent has acted on every order so far. Only one kind of order always has an answer.
    pub fn settle(&mut self) {
        self.stacks();
    }

    pub fn stacks(&mut self) -> Vec<Stack> {
        self.send(Order::Stacks);
        self.next_stacks()
    }

    pub fn next_stacks(&mut self) -> Vec<Stack> {
        loop {
            if let Message::Stacks(stacks) = self.receive() {
                return stacks;
            }
        }
    }

    pub fn stop(&mut self, attempt: u32) {
        self.send(Order::Stop(attempt));
        self.wait(|report| report.stopped == Some(attempt));
    }

    pub fn start(&mut self, attempt: u32) {
        self.send(Order::Start(attempt));
        self.wait(|report| report.attempt == attempt);
    }

    pub fn failure(&mut self) -> Failure {
        self.wait(|report| report.failure.is_some());
        self.report.failure.clone().unwrap()
    }

    pub fn wait(&mut self, holds: impl Fn(&Report) -> bool) {
        while !holds(&self.report) {
            self.receive();
        }
    }

    fn receive(&mut self) -> Message {
        let mut line = String::new();
        self.lines.read_line(&mut line).unwrap();
        assert!((1..=LONGEST_LINE).contains(&line.len()), "a line of {} bytes after {:?}", line.len(), self.report);
        let message = serde_json::from_str(&line).unwrap();
        if let Message::Report(report) = &message {
            self.report = report.clone();
        }
        message
    }
}
