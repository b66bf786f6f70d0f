//! Carries the API server's connections to Services and kubelets into a guest, where a proxy completes them.

use std::{fs, net::Ipv4Addr, path::Path};

use anyhow::Result;
use serde_json::json;
use tokio::{
    io::copy_bidirectional,
    net::{TcpStream, UnixListener},
    runtime::{Builder, Runtime},
};

const SOCKET: &str = "egress.sock";

/// A relay from a Unix socket, because the API server reaches a proxy over TCP only with TLS.
pub struct Egress {
    _runtime: Runtime,
}

impl Egress {
    pub fn write_configuration(dir: &Path) -> Result<()> {
        let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": dir.join(SOCKET)}}});
        let configuration = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        });
        Ok(fs::write(dir.join("egress.json"), configuration.to_string())?)
    }

    pub fn listen(dir: &Path, proxy_port: u16) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(async { UnixListener::bind(dir.join(SOCKET)) })?;
        runtime.spawn(async move {
            while let Ok((mut api_server, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let mut proxy = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy_port)).await?;
                    proxy.set_nodelay(true)?;
                    copy_bidirectional(&mut api_server, &mut proxy).await
                });
            }
        });
        Ok(Self { _runtime: runtime })
    }
}
