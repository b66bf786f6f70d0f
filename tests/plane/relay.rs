//! A TCP relay on loopback. Tests use it to simulate a Service, or a network that can fail.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    runtime::{Builder, Runtime},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    runtime: Runtime,
}

#[derive(Default)]
struct State {
    backends: Vec<SocketAddr>,
    turn: usize,
    hang: CancellationToken,
    connections: JoinSet<std::io::Result<()>>,
}

impl Relay {
    pub fn listen(address: SocketAddr, backends: &[SocketAddr]) -> Result<Self> {
        assert!(address.ip().is_loopback());
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind(address))?;
        let state = Arc::new(Mutex::new(State { backends: backends.into(), ..State::default() }));
        let (address, shared) = (listener.local_addr()?, state.clone());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut state = shared.lock();
                state.turn += 1;
                if let Some(index) = state.turn.checked_rem(state.backends.len()) {
                    let connection = forward(client, state.backends[index], state.hang.clone());
                    state.connections.spawn(connection);
                }
            }
        });
        Ok(Self { address, state, runtime })
    }

    /// Sends new connections to these backends in turn. As with kube-proxy, open connections keep their backend.
    pub fn route_to(&self, backends: Vec<SocketAddr>) {
        self.state.lock().backends = backends;
    }

    pub fn close_connections(&self) {
        let mut open = std::mem::take(&mut self.state.lock().connections);
        self.runtime.block_on(open.shutdown());
    }

    /// Makes the open connections hang: they stay open, but carry no more data. New connections still work.
    pub fn hang(&self) {
        std::mem::take(&mut self.state.lock().hang).cancel();
    }
}

async fn forward(mut client: TcpStream, backend: SocketAddr, hang: CancellationToken) -> std::io::Result<()> {
    let mut server = TcpStream::connect(backend).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    match hang.run_until_cancelled(copy_bidirectional(&mut client, &mut server)).await {
        Some(ended) => ended.map(drop),
        None => std::future::pending().await,
    }
}
