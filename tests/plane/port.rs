//! Finds free ports for programs that take their listen address as a flag.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, TcpListener},
};

use parking_lot::Mutex;

/// Returns a port that is free on 127.0.0.1. Another process could still take it before the caller does.
pub fn free_port() -> u16 {
    // The kernel may offer a port again while the program that got it is still starting, so no port is returned twice.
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
