//! An HTTP proxy to the API server on loopback, in which watches can go silent while all other requests work, and
//! requests can be changed or refused.

use std::{fs, net::Ipv4Addr, path::PathBuf};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{
        StatusCode,
        header::{CONTENT_LENGTH, HOST},
    },
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use kube::Client;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
    sync::watch,
};

use super::{Plane, User};

/// The resources whose watches deliver nothing.
type Silent = &'static [&'static str];

/// Gets a request's path and its body, which it may change. It returns a message to refuse the request.
pub type Filter = fn(&str, &mut Value) -> Result<(), String>;

pub struct Proxy {
    /// A client with this kubeconfig goes through the proxy, as [`User::Trimtab`].
    pub kubeconfig: PathBuf,
    silent: watch::Sender<Silent>,
    _runtime: Runtime,
}

impl Proxy {
    pub fn start(plane: &Plane) -> Result<Self> {
        Self::filtering(plane, |_, _| Ok(()))
    }

    /// Starts a proxy that passes each body in JSON through the filter. It can do what no admission webhook may, such
    /// as change a webhook configuration.
    pub fn filtering(plane: &Plane, filter: Filter) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let client = runtime.block_on(plane.client(User::Trimtab))?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let (address, silent) = (listener.local_addr()?, watch::Sender::<Silent>::new(&[]));
        let router = Router::new().fallback(forward).with_state((client, silent.subscribe(), filter));
        runtime.spawn(axum::serve(listener, router).into_future());

        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{address}")}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "current-context": "proxy",
        });
        let kubeconfig = plane.dir().join(format!("proxy-{}.kubeconfig", address.port()));
        fs::write(&kubeconfig, config.to_string())?;
        Ok(Self { kubeconfig, silent, _runtime: runtime })
    }

    /// Holds back the events of all watches of these resources, named by their plurals, and lets the others go on.
    /// A name such as `list pods` holds back the lists of that whole resource.
    pub fn silence(&self, resources: Silent) {
        self.silent.send_replace(resources);
    }
}

async fn forward(
    State((client, silent, filter)): State<(Client, watch::Receiver<Silent>, Filter)>,
    request: Request,
) -> Result<Response, StatusCode> {
    let (mut head, body) = request.into_parts();
    head.headers.remove(HOST);
    let resource = head.uri.path().rsplit('/').next().unwrap_or_default();
    let watched = match head.uri.query() {
        Some(query) if query.contains("watch=true") => resource.to_owned(),
        Some(query) if query.contains("limit=") && !query.contains("fieldSelector=") => format!("list {resource}"),
        _ => String::new(),
    };
    let mut body = to_bytes(body, usize::MAX).await.map_err(|_| StatusCode::BAD_REQUEST)?;
    if let Ok(mut json) = serde_json::from_slice(&body) {
        if let Err(message) = filter(head.uri.path(), &mut json) {
            let status = json!({"status": "Failure", "code": 400, "message": message});
            return Ok((StatusCode::BAD_REQUEST, status.to_string()).into_response());
        }
        head.headers.remove(CONTENT_LENGTH);
        body = json.to_string().into();
    }
    let response = client.send(Request::from_parts(head, body.to_vec().into())).await;
    Ok(response.map_err(|_| StatusCode::BAD_GATEWAY)?.map(|body| {
        Body::from_stream(Body::new(body).into_data_stream().then(move |chunk| {
            let (mut silent, watched) = (silent.clone(), watched.clone());
            async move {
                let _ = silent.wait_for(|silent| !silent.contains(&watched.as_str())).await;
                chunk
            }
        }))
    }))
}
