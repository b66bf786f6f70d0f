//! Measures `trimtab plan -f` on many workloads, and on a tenth as many.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

use crate::{
    fixture::*,
    measure::*,
    objects::{realistic_deployment, team_label},
};

/// This argument makes the benchmark binary run one plan, and print what that has used.
pub const ROLE: &str = "measure-plan";
const WORKLOADS: usize = 10_000;
const ROUNDS: usize = 3;

pub fn run() {
    let shared = json!({"spec": {"selector": {"matchLabels": {"app": null, "app.kubernetes.io/part-of": "shop"}}}});
    let mut identical = shared.clone();
    identical["spec"]["template"] = labelled(json!({"app": null}));
    for (what, changes, labelled) in [
        ("with selectors of their own", json!({}), "deployments.apps"),
        ("that share a selector", shared, "deployments.apps"),
        ("that also share all Pod labels", identical, "deployments.apps"),
        ("whose Pods get the label", json!({}), "pods"),
    ] {
        let [tenth, whole] = [WORKLOADS / 10, WORKLOADS].map(|count| measure(count, &changes, labelled));
        for (count, [cpu, mib]) in [(WORKLOADS / 10, tenth), (WORKLOADS, whole)] {
            row(&format!("{count} workloads {what}"), format_args!("{cpu:.2} CPU s, {mib:.0} MiB peak"));
        }
        row(
            "  ratio",
            format_args!("{:.1} times the time, {:.1} the memory", whole[0] / tenth[0], whole[1] / tenth[1]),
        );
    }
}

/// Plans a budget for each workload, and a label on each object of the `labelled` resource. Returns the CPU seconds and
/// the peak memory in MiB.
fn measure(count: usize, changes: &Value, labelled: &str) -> [f64; 2] {
    let deployments = (0..count)
        .map(|number| format!("app-{number}"))
        .map(|app| manifest(&format!("Deployment/{app}"), with(realistic_deployment(&app), changes.clone())));
    let others = [
        manifest("Namespace/default", json!({})),
        manifest("BudgetPolicy/all", json!({"spec": {"maxUnavailable": 1}})),
        manifest("MetadataPolicy/team", team_label(labelled)),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, serde_saphyr::to_string_multiple(&Vec::from_iter(deployments.chain(others))).unwrap()).unwrap();
    // The kernel adds up the usage of all of a process's children, so each plan gets a parent of its own.
    let rounds = [(); ROUNDS].map(|()| {
        let mut parent = Command::new(std::env::current_exe().unwrap());
        let printed = parent.arg(ROLE).arg(file.path()).stderr(Stdio::inherit()).output().unwrap().stdout;
        serde_json::from_slice::<[f64; 2]>(&printed).unwrap()
    });
    [0, 1].map(|figure| median(rounds.iter().map(|round| round[figure])))
}

pub fn print_usage(workloads: &Path) {
    let output = trimtab().args(["plan", "--exit-code", "-f"]).arg(workloads).stdout(Stdio::null()).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "it planned no change: {}", String::from_utf8_lossy(&output.stderr));
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    let cpu = (usage.user_time() + usage.system_time()).num_milliseconds() as f64 / 1000.0;
    println!("{}", json!([cpu, usage.max_rss() as f64 / 1024.0]));
}
