//! The demo's step that shows multi-cluster placement.

use anyhow::{Result, ensure};

use crate::{
    Demo,
    plane::{User, fleet::Fleet},
};

const SELECTED: &str = "get placementdecision placement-0001-decision-1 -o jsonpath={.status.decisions[*].clusterName}";

pub fn place(demo: &Demo) -> Result<()> {
    println!("\n7. A Placement takes the three largest of six clusters, then spreads over three regions");
    let fleet = Fleet { namespace: "shop", clusters: 6, placements: 1, clusters_each: 3 };
    let create = async { fleet.create(&demo.plane.client(User::Admin).await?, &serde_json::json!({})).await };
    tokio::runtime::Runtime::new()?.block_on(create)?;
    for (number, region) in (1..).zip(["us", "us", "eu", "eu", "ap", "ap"]) {
        demo.kubectl(&format!("label managedcluster cluster-{number:04} --overwrite region={region}"))?;
    }
    let columns = "NAME:.metadata.name,REGION:.metadata.labels.region,CPU:.status.allocatable.cpu";
    demo.kubectl(&format!("get managedclusters -o custom-columns={columns}"))?
        .lines()
        .for_each(|it| println!("  {it}"));
    let expect = |clusters: &str| {
        demo.await_output(SELECTED, clusters).map(|()| println!("  its PlacementDecision lists {clusters}"))
    };
    expect("cluster-0004 cluster-0005 cluster-0006")?;
    demo.show(r#"patch placement placement-0001 --type=merge -p {"spec":{"spreadPolicy":{"spreadConstraints":[{"topologyKey":"region","topologyKeyType":"Label"}]}}}"#)?;
    expect("cluster-0002 cluster-0004 cluster-0006")?;
    demo.show(r#"patch managedcluster cluster-0004 --type=merge -p {"spec":{"taints":[{"key":"maintenance","effect":"NoSelect"}]}}"#)?;
    expect("cluster-0002 cluster-0003 cluster-0006")?;
    let time = demo.kubectl("get managedcluster cluster-0004 -o jsonpath={.spec.taints[0].timeAdded}")?;
    ensure!(!time.is_empty(), "the taint has no timeAdded");
    Ok(())
}
