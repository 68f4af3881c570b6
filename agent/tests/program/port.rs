//! Clients that misbehave, and a port that is taken.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use trainyard_agent::protocol::{LONGEST_LINE, Order, PORT};

use crate::client::Client;
use crate::container::{Container, OBEY, RUN};

#[track_caller]
fn assert_closed(client: &mut Client) {
    let outcome = client.stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(_) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
}

#[test]
fn the_agent_listens_on_one_address_only() {
    let Some(container) = Container::start(OBEY) else { return };
    Client::connect(&container);
    let other = container.in_network(|| TcpStream::connect((Ipv4Addr::new(127, 0, 0, 2), PORT)));
    assert_eq!(other.unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn garbage_and_unknown_orders_are_ignored_and_an_order_may_come_in_pieces() {
    let Some(container) = Container::start(OBEY) else { return };
    let mut client = Client::attach(&container);
    let nested = "[".repeat(LONGEST_LINE);
    for line in [&b"\xff\0\xfe"[..], b"", br#""dance""#, br#"{"stop":-1}"#, br#"{"pause":1}"#, nested.as_bytes()] {
        client.stream.write_all(&[line, b"\n"].concat()).unwrap();
    }
    client.settle();
    assert_eq!(client.report.refuses, None);
    for byte in b"{\"stop\":1}\n" {
        client.stream.write_all(&[*byte]).unwrap();
    }
    client.wait(|report| report.stopped == Some(1));
}

#[test]
fn a_line_that_is_too_long_closes_only_its_own_connection() {
    let Some(container) = Container::start(OBEY) else { return };
    let (mut operator, mut talker) = (Client::attach(&container), Client::connect(&container));
    talker.stream.write_all(&vec![b'x'; LONGEST_LINE + 1]).unwrap();
    assert_closed(&mut talker);
    operator.stop(1);
}

#[test]
fn many_connections_push_out_each_other_and_not_the_operator() {
    let Some(container) = Container::start(OBEY) else { return };
    let mut operator = Client::attach(&container);
    let connect = |_| {
        let mut client = Client::connect(&container);
        client.stream.write_all(&vec![b'x'; LONGEST_LINE]).unwrap();
        client
    };
    let mut crowd: Vec<_> = (0..200).map(connect).collect();
    crowd[..190].iter_mut().for_each(assert_closed);
    container.assert_small();
    operator.stop(1);
    Client::attach(&container).start(2);
}

#[test]
fn a_client_that_does_not_read_is_dropped_and_holds_nobody_up() {
    let Some(container) = Container::start(OBEY) else { return };
    let (mut operator, mut deaf) = (Client::attach(&container), Client::connect(&container));
    // This message makes each report 24 KiB long, so that these are more than the kernel buffers.
    container.run("head -c 4096 /dev/zero >message; exit 1");
    operator.failure();
    for attempt in 1..400 {
        operator.stop(attempt);
    }
    assert_closed(&mut deaf);
    container.assert_small();
}

#[test]
fn where_the_port_is_taken_the_command_runs_and_its_failure_is_passed_on() {
    let init = format!(r#"read -r _; exec "$AGENT" {RUN} -- sh -c 'exit 7'"#);
    let Some(mut container) = Container::boot(&init, "") else { return };
    let _rival = container.in_network(|| TcpListener::bind((Ipv4Addr::LOCALHOST, PORT))).unwrap();
    container.run("go");
    assert_eq!(container.exit_code(), 7);
    let log = container.read("log");
    assert!(log.lines().count() == 1 && log.contains(&PORT.to_string()), "{log}");
}

#[test]
fn a_client_that_has_not_attached_is_no_reason_to_wait() {
    let Some(mut container) = Container::start(OBEY) else { return };
    let mut onlooker = Client::connect(&container);
    onlooker.send(Order::Start(2));
    container.run("exit 7");
    assert_eq!(container.exit_code(), 7);
}
