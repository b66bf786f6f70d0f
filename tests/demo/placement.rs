//! The demo's step that shows multi-cluster placement.

use anyhow::{Result, ensure};

use crate::{
    Demo,
    plane::{User, fleet::Fleet},
};

const SELECTED: &str = "get placementdecision placement-0001-decision-1 -o jsonpath={.status.decisions[*].clusterName}";

pub fn place(demo: &Demo) -> Result<()> {
    println!("\n6. A Placement takes the two largest of four clusters, and moves off one that is tainted");
    let fleet = Fleet { namespace: "shop", clusters: 4, placements: 1, clusters_each: 2 };
    tokio::runtime::Runtime::new()?.block_on(async { fleet.create(&demo.plane.client(User::Admin).await?).await })?;
    let sizes =
        demo.kubectl("get managedclusters -o custom-columns=NAME:.metadata.name,CPU:.status.allocatable.cpu")?;
    sizes.lines().for_each(|line| println!("  {line}"));
    let expect = |clusters: &str| {
        demo.await_output(SELECTED, clusters).map(|()| println!("  its PlacementDecision lists {clusters}"))
    };
    expect("cluster-0003 cluster-0004")?;
    demo.show(r#"patch managedcluster cluster-0004 --type=merge -p {"spec":{"taints":[{"key":"maintenance","effect":"NoSelect"}]}}"#)?;
    expect("cluster-0002 cluster-0003")?;
    let time = demo.kubectl("get managedcluster cluster-0004 -o jsonpath={.spec.taints[0].timeAdded}")?;
    ensure!(!time.is_empty(), "the taint has no timeAdded");
    Ok(())
}
