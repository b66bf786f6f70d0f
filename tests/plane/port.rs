//! Ports for programs that must be told where to listen.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, TcpListener},
};

use parking_lot::Mutex;

/// A port that is free on 127.0.0.1 now. Another process could still take it first.
pub fn free_port() -> u16 {
    // The kernel would offer a port again while its program is still starting.
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    loop {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| listener.local_addr())
            .expect("loopback has a free port")
            .port();
        if GIVEN.lock().insert(port) {
            return port;
        }
    }
}
