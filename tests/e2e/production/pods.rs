//! Runs the chart's Pods as local processes, with the chart's arguments and a token of its ServiceAccount.
//! A proxy on the Service's address forwards to the ready ones.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    fixture::*,
    plane::{Proxy, Relay, free_port},
};

/// The interval of the readiness probes. As in a real cluster, the Service learns of a change a little late.
const PROBE_EVERY: Duration = Duration::from_millis(200);

pub struct Pods {
    pub running: Vec<Pod>,
    args: Vec<String>,
    token: String,
    service: Arc<Service>,
}

pub struct Pod {
    pub replica: Replica,
    pub webhook: SocketAddr,
    /// The Pod reaches the API server through this relay, so a test can cut it off.
    pub network: Relay,
    /// If this is set, the Pod goes through it instead, so a test can silence its watches.
    pub proxy: Option<Proxy>,
}

struct Service {
    proxy: Relay,
    /// The admin port and the webhook address of every Pod that has been started, including those that have exited.
    endpoints: Mutex<Vec<(u16, SocketAddr)>>,
}

impl Service {
    fn probe(&self) {
        let endpoints = self.endpoints.lock();
        let ready = endpoints.iter().filter(|(admin, _)| http_get(*admin, "/readyz").starts_with("HTTP/1.0 200"));
        self.proxy.route_to(ready.map(|(_, webhook)| *webhook).collect());
    }

    fn keep_probing(service: &Weak<Self>) {
        while service.upgrade().inspect(|service| service.probe()).is_some() {
            thread::sleep(PROBE_EVERY);
        }
    }
}

/// Returns the directory where a test puts the files that the chart mounts under `/etc/trimtab`.
pub fn mounts(cluster: &Cluster) -> PathBuf {
    cluster.plane.dir().join(&cluster.namespace)
}

impl Pods {
    /// Starts all of the Deployment's replicas at the same time, and waits until they are ready.
    pub fn start(cluster: &Cluster, deployment: &Value) -> Self {
        let service = cluster.within(OWN_NAMESPACE).get("Service/trimtab")["spec"].take();
        let address = format!("{}:{}", service["clusterIP"].as_str().unwrap(), service["ports"][0]["port"]);
        let proxy = Relay::listen(address.parse().unwrap(), &[]).unwrap();
        let service = Arc::new(Service { proxy, endpoints: Mutex::default() });
        let weak = Arc::downgrade(&service);
        thread::spawn(move || Service::keep_probing(&weak));

        let spec = &deployment["spec"]["template"]["spec"];
        let account = spec["serviceAccountName"].as_str().unwrap();
        let token = cluster.kubectl(&format!("create token {account} --namespace={OWN_NAMESPACE}"), &NULL);
        let args = spec["containers"][0]["args"].as_array().unwrap().iter();
        // Here all Pods share one address, so each is given ports of its own.
        let args = args.filter(|arg| !arg.to_string().contains("-listen="));
        let args = args.map(|arg| arg.as_str().unwrap().replace("/etc/trimtab", mounts(cluster).to_str().unwrap()));
        let mut pods = Self { running: Vec::new(), args: args.collect(), token: token.trim().into(), service };
        let starting =
            Vec::from_iter((0..deployment["spec"]["replicas"].as_u64().unwrap()).map(|_| pods.spawn(cluster, None)));
        starting.into_iter().for_each(|pod| pods.admit(pod));
        pods
    }

    pub fn add(&mut self, cluster: &Cluster) {
        self.admit(self.spawn(cluster, None));
    }

    pub fn add_behind_a_proxy(&mut self, cluster: &Cluster) {
        self.admit(self.spawn(cluster, Some(Proxy::start(&cluster.plane).unwrap())));
    }

    fn spawn(&self, cluster: &Cluster, proxy: Option<Proxy>) -> Pod {
        let network = Relay::listen((Ipv4Addr::LOCALHOST, 0).into(), &[cluster.plane.api_address()]).unwrap();
        let webhook = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let mut run = trimtab();
        run.args(&self.args).env("TRIMTAB_WEBHOOK_LISTEN", webhook.to_string());
        let direct = cluster.plane.kubeconfig_with(&self.token, network.address.port()).unwrap();
        run.env("KUBECONFIG", proxy.as_ref().map_or(&direct, |proxy| &proxy.kubeconfig));
        Pod { replica: Replica::of(&cluster.plane, &mut run), webhook, network, proxy }
    }

    fn admit(&mut self, pod: Pod) {
        let pod = Pod { replica: pod.replica.await_ready(), ..pod };
        self.service.endpoints.lock().push((pod.replica.admin_port, pod.webhook));
        self.service.probe();
        self.running.push(pod);
    }

    /// Waits until a replica leads, and returns its index.
    #[track_caller]
    pub fn leader(&self) -> usize {
        until(|| self.running.iter().position(Pod::leads), Option::is_some).unwrap()
    }

    pub fn metric(&self, prefix: &str) -> f64 {
        self.running.iter().map(|pod| pod.replica.metric(prefix)).sum()
    }
}

impl Pod {
    pub fn leads(&self) -> bool {
        self.replica.metric("trimtab_leader") == 1.0
    }
}
