//! The agent collects facts about the machine that it runs on, and keeps them in that Node's NodeFacts object.
//!
//! Each source of facts runs in a thread of its own, so a hung mount or server does not block the others.

mod collected;
mod files;
mod hardware;
mod hostname;
mod http;
mod links;
mod lldp;
mod network;
mod sink;
mod writer;

use std::{
    convert::Infallible,
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

use anyhow::{Context, bail};
use kube::Client;
use tokio::sync::{mpsc, watch};
use tracing::info;

pub use self::writer::WATCH_SECONDS;
use self::{
    collected::{Collected, FILES, Facts, source_of},
    sink::FactSink,
    writer::NodeFactsWriter,
};
use crate::agent_config::Config;

/// One source of facts, which gets a thread of its own.
struct FactSource {
    /// The top-level key of the facts under which the source writes, such as `lldp`.
    section: &'static str,
    /// The one fact that the source provides, if it shares its section with other sources.
    fact: Option<String>,
    run: Box<dyn FnOnce(FactSink) -> Infallible + Send>,
}

impl FactSource {
    fn new(section: &'static str, run: impl FnOnce(FactSink) -> Infallible + Send + 'static) -> Self {
        Self { section, fact: None, run: Box::new(run) }
    }

    fn name(&self) -> String {
        source_of(self.section, self.fact.as_deref().unwrap_or_default())
    }
}

pub async fn run(client: Client, node: &str, config: Config) -> anyhow::Result<Infallible> {
    let pause = config.pause_between_writes();
    let sources = sources(config);
    let writer = NodeFactsWriter::connect(client, node).await?;
    let (sender, facts) = watch::channel(Collected::resume(sources.iter().map(FactSource::name), writer.published()));
    info!(node, sources = Vec::from_iter(sources.iter().map(FactSource::name)).join(" "), "started");

    let (crash_sender, mut crashed) = mpsc::unbounded_channel();
    for source in sources {
        let name = source.name();
        let sink = FactSink::new(source.section, name.clone(), sender.clone());
        let crash_sender = crash_sender.clone();
        let work = move || {
            // A source never returns, so only a panic ends this call.
            let _ = catch_unwind(AssertUnwindSafe(|| (source.run)(sink)));
            crash_sender.send(name)
        };
        thread::Builder::new().spawn(work).context("cannot start a source's thread")?;
    }
    tokio::select! {
        never = writer.run(facts, pause) => Ok(never),
        Some(source) = crashed.recv() => bail!("the source {source} has crashed"),
    }
}

fn sources(config: Config) -> Vec<FactSource> {
    let Config { lldp, files, hardware, hostname, network, .. } = config;
    let sections = [
        lldp.filter(|it| it.enabled).map(|it| FactSource::new("lldp", move |sink| lldp::run(&it, sink))),
        hardware.filter(|it| it.enabled).map(|it| FactSource::new("hardware", move |sink| hardware::run(&it, sink))),
        hostname.filter(|it| it.enabled).map(|it| FactSource::new("hostname", move |sink| hostname::run(&it, sink))),
        network.filter(|it| it.enabled).map(|it| FactSource::new("network", move |sink| network::run(&it, sink))),
    ];
    let files = files.into_iter().flatten().map(|(name, file)| FactSource {
        fact: Some(name.clone()),
        ..FactSource::new(FILES, move |sink| files::run(&name, &file, sink))
    });
    sections.into_iter().flatten().chain(files).collect()
}
