//! `make bench` runs the release build on a local control plane, and prints each figure beside its baseline.
//! Arguments select benchmarks by name. `docs/performance.md` describes the method.

#[allow(dead_code, unused_imports, reason = "the tests share this module, and each uses a part of it")]
#[path = "../tests/e2e/fixture/mod.rs"]
mod fixture;
#[allow(dead_code, unused_imports, reason = "the tests share this module, and each uses a part of it")]
#[path = "../tests/plane/mod.rs"]
mod plane;

mod admission;
#[path = "../src/allocator.rs"]
mod allocator;
mod cluster;
mod drain;
mod measure;
mod objects;
mod placement;
mod plan;
mod replicas;

use self::{admission::fixed_patch, cluster::Bench, objects::Size};

const LARGE: Size = Size { deployments: 5000, namespaces: 100, nodes: 1000 };
/// Kubernetes supports up to 150,000 Pods and 5,000 Nodes.
const LIMITS: Size = Size { deployments: 15_000, namespaces: 300, nodes: 5000 };

const BENCHMARKS: [(&str, fn()); 16] = [
    ("throughput", admission::throughput::run),
    ("latency", admission::latency::run),
    ("budgets", || Bench::of(LARGE).cold_start()),
    ("budgets-tenth", || Bench::of(LARGE.tenth()).cold_start()),
    ("budgets-one-namespace", || Bench::of(Size { namespaces: 1, ..LARGE }).cold_start()),
    ("sweep", || Bench::of(LARGE).repairs()),
    ("sweep-tenth", || Bench::of(LARGE.tenth()).repairs()),
    ("pods", || Bench::of(LARGE).among_pods()),
    ("pods-tenth", || Bench::of(LARGE.tenth()).among_pods()),
    ("limits", || Bench::of(LIMITS).among_pods()),
    ("limits-tenth", || Bench::of(LIMITS.tenth()).among_pods()),
    ("plan", plan::run),
    ("placement", || placement::run(1000)),
    ("placement-tenth", || placement::run(100)),
    ("drain", drain::run),
    ("replicas", replicas::run),
];

fn main() {
    allocator::configure();
    // Cargo adds --bench.
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|argument| argument != "--bench"));
    match &arguments[..] {
        [role, port, dir] if role == fixed_patch::ROLE => {
            return fixed_patch::serve(port.parse().unwrap(), dir.as_ref());
        }
        [role, workloads] if role == plan::ROLE => return plan::print_usage(workloads.as_ref()),
        _ => {}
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
