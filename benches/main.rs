//! `make bench` runs the release build on a local control plane, and prints each figure beside its baseline.
//! Arguments select benchmarks by name. `docs/performance.md` describes the method.

#[allow(dead_code, unused_imports, reason = "the tests share this module, and each uses a part of it")]
#[path = "../tests/e2e/fixture/mod.rs"]
mod fixture;
#[allow(dead_code, unused_imports, reason = "the tests share this module, and each uses a part of it")]
#[path = "../tests/plane/mod.rs"]
mod plane;

mod admission;
mod cluster;
mod fixed_patch;
mod measure;
mod objects;
mod placement;
mod replicas;

use self::objects::Size;

const BENCHMARKS: [(&str, fn()); 8] = [
    ("throughput", admission::throughput),
    ("latency", admission::latency),
    ("cluster", || cluster::run(Size { deployments: 5000, namespaces: 100, nodes: 1000 })),
    ("cluster-tenth", || cluster::run(Size { deployments: 500, namespaces: 10, nodes: 100 })),
    ("cluster-one-namespace", || cluster::run(Size { deployments: 5000, namespaces: 1, nodes: 1000 })),
    ("placement", || placement::run(1000)),
    ("placement-tenth", || placement::run(100)),
    ("replicas", replicas::run),
];

fn main() {
    // Cargo adds --bench.
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    if let [role, port, dir] = &arguments[..]
        && role == fixed_patch::ROLE
    {
        return fixed_patch::serve(port.parse().unwrap(), dir.as_ref());
    }
    let names = BENCHMARKS.map(|(name, _)| name);
    assert!(arguments.iter().all(|argument| names.contains(&&**argument)), "the benchmarks are {names:?}");
    for (name, run) in
        BENCHMARKS.iter().filter(|(name, _)| arguments.is_empty() || arguments.iter().any(|it| it == name))
    {
        println!("\n{name}");
        run();
    }
}
