//! The demo's step that shows the node agent and a NodePolicy.

use std::fs;

use anyhow::Result;

use crate::{Demo, plane::Process};

const ZONE: &str = r".metadata.labels.topology\.kubernetes\.io/zone";
const DELAY: &str = r".metadata.annotations.node-agent\.gardener\.cloud/reconciliation-delay";

pub fn label(demo: &Demo) -> Result<()> {
    println!("\n6. The agent on node-1 reads its zone from a file, and each node has its own delay");
    let [zone, config] = ["zone", "agent.yaml"].map(|name| demo.plane.dir().join(name));
    fs::write(&zone, "eu-west-1a\n")?;
    fs::write(&config, format!("files: {{zone: {{path: {zone:?}}}}}"))?;
    let mut agent = demo.trimtab();
    agent.args(["agent", "--node-name=node-1", "--config"]).arg(config);
    let _agent = Process::spawn(&mut agent, demo.plane.dir().join("agent.log"))?;

    demo.await_output(&format!("get node node-1 -o jsonpath={{{ZONE}}}"), "eu-west-1a")?;
    demo.await_output(&format!("get nodes -o jsonpath={{.items[*]{DELAY}}}"), "0s 2m30s 1m15s")?;
    let nodes = demo.kubectl(&format!("get nodes -o custom-columns=NAME:.metadata.name,ZONE:{ZONE},DELAY:{DELAY}"))?;
    nodes.lines().for_each(|line| println!("  {line}"));
    Ok(())
}
