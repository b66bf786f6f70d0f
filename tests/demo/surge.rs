//! The demo's step in which a single replica survives a drain.

use anyhow::{Result, ensure};

use crate::{Demo, LIMIT, plane::Process, wait};

pub fn drain(demo: &Demo) -> Result<()> {
    println!("\n5. A single replica survives a drain, because its replacement starts first");
    demo.kubectl("cordon node-2 node-3")?;
    demo.show("create deployment api --image=api")?;
    demo.await_output("get deployment api -o jsonpath={.status.readyReplicas}", "1")?;
    demo.kubectl("uncordon node-2 node-3")?;
    let columns =
        r#"{.spec.nodeName}:{.status.conditions[?(@.type=="Ready")].status}:{.metadata.deletionTimestamp}{'\n'}"#;
    let mut watch = demo.command(&format!("get pods --selector=app=api --watch -o jsonpath={columns}"));
    let watch = Process::spawn(&mut watch, demo.plane.dir().join("api.log"))?;
    wait("the watch to start", || !watch.log().is_empty())?;

    println!("  $ kubectl drain node-1");
    let mut drain = Process::spawn(&mut demo.command("drain node-1"), demo.plane.dir().join("surge.log"))?;
    ensure!(drain.wait(LIMIT)?.success(), drain.failure("failed"));
    drain
        .log()
        .lines()
        .filter_map(|line| line.split_once("denied the request: "))
        .for_each(|(_, why)| println!("  {why}"));
    demo.kubectl("uncordon node-1")?;

    let is_leaving = |line: &str| line.starts_with("node-1") && !line.ends_with(':');
    wait("the watch to show the eviction", || watch.log().lines().any(is_leaving))?;
    let log = watch.log();
    let mut before_the_eviction = log.lines().take_while(|line| !is_leaving(line));
    ensure!(
        before_the_eviction.any(|line| !line.starts_with("node-1") && line.ends_with(":True:")),
        "it was down:\n{log}"
    );
    println!("  node-1 is drained, and its pod left only after the new one was ready");
    Ok(())
}
