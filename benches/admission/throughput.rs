//! Measures how many reviews a second the webhook answers under wrk.

use std::{fs, process::Command};

use super::{Rivals, fixed_patch, only_in, writes::Write};
use crate::{fixture::*, measure::*, objects::examples};

const ROUNDS: usize = 5;
const SECONDS: u32 = 4;
const WRK_SCRIPT: &str = r#"
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = io.open("review.json"):read("*a")
function done(run, latency)
  local e = run.errors
  print(run.requests, run.duration, latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout)
end"#;

pub fn run() {
    let rivals = Rivals::start();
    fs::write(rivals.dir.join("post.lua"), WRK_SCRIPT).unwrap();
    let with_one = rivals.race("a create that gets 10 labels", Write::Create);
    rivals.race("an update that needs no change", Write::Update);

    let policies = examples("defaults", "PodPolicy");
    policies
        .iter()
        .for_each(|policy| drop(rivals.cluster.create(&format!("PodPolicy/{}", name(policy)), policy.clone())));
    rivals.await_ready("PodPolicy");
    rivals.await_admission(Write::Pod, "trimtab");
    rivals.race(&format!("a Pod under the {} example PodPolicies", policies.len()), Write::Pod);
    rivals.cluster.delete("PodPolicy");

    for number in 1..500 {
        let by_label = json!({"selector": {"matchLabels": {"app": format!("app-{number}")}}});
        let by_namespace = json!({"namespaceSelector": only_in(&format!("team-{number}"))});
        rivals.add_policy(&format!("other-{number}"), if number % 2 == 0 { by_label } else { by_namespace });
    }
    rivals.await_ready("MetadataPolicy");
    let with_many = rivals.race("the create, beside 499 policies that do not match", Write::Create);
    row("  against 1 policy", format_args!("{:.0}% of the throughput", with_many / with_one * 100.0));
    row("fixed patch, memory", peak(&rivals.baseline));
}

impl Rivals {
    fn await_ready(&self, kind: &str) {
        patiently(|| self.cluster.list(kind).iter().all(is_ready));
    }

    /// Saves the review that the API server sends for this write, as if it were no dry run. Returns its size.
    fn sample(&self, write: Write) -> usize {
        let (file, dry_run) = (self.dir.join(fixed_patch::REVIEW), self.dry_run(write, "trimtab"));
        _ = fs::remove_file(&file);
        // Webhooks are called in the order of their names, so this one sees the object before Trimtab does.
        self.register("sampler", fixed_patch::SAMPLE_PATH, write, "trimtab");
        let is_this_write = |review: &String| review.contains(r#""dryRun":true"#);
        let review = until(|| (dry_run(), fs::read_to_string(&file).unwrap_or_default()).1, is_this_write);
        self.cluster.delete("MutatingWebhookConfiguration/sampler");
        fs::write(&file, review.replace(r#""dryRun":true"#, r#""dryRun":false"#)).unwrap();
        review.len()
    }

    /// Runs wrk, and returns the reviews per second and the 99th percentile of latency in milliseconds.
    fn wrk(&self, url: &str) -> [f64; 2] {
        let mut wrk = Command::new("wrk");
        wrk.current_dir(&self.dir).args(["-t1", "-c16", &format!("-d{SECONDS}s"), "-s", "post.lua", url]);
        let printed = String::from_utf8(wrk.output().expect("wrk is installed").stdout).unwrap();
        let figures = Vec::from_iter(printed.lines().last().unwrap().split('\t').map(|it| it.parse::<f64>().unwrap()));
        let [requests, micros, p99, 0.0] = figures[..] else { panic!("wrk met errors:\n{printed}") };
        [requests / micros * 1e6, p99 / 1000.0]
    }

    /// Measures the baseline and Trimtab in turns, so that other load on the machine affects both.
    /// Returns the median ratio of Trimtab's throughput to the baseline's.
    fn race(&self, what: &str, write: Write) -> f64 {
        row(what, format_args!("a review of {} bytes", self.sample(write)));
        let outcome = if write == Write::Update { "unchanged" } else { "patched" };
        let reviews = || self.trimtab.metric(&format!("trimtab_admissions_total{{outcome=\"{outcome}\"}}"));
        let registered = self.cluster.get(CONFIGURATION)["webhooks"][1]["clientConfig"]["url"].take();
        let (before, baseline) = (reviews(), format!("{}/{}", self.baseline_url, write.name()));
        let rounds = [(); ROUNDS].map(|()| [&baseline, registered.as_str().unwrap()].map(|url| self.wrk(url)));
        let answered: f64 = rounds.iter().map(|[_, [rate, _]]| rate * f64::from(SECONDS)).sum();
        assert!(reviews() - before > answered * 0.95, "what wrk sent was not {outcome}");
        for (side, name) in ["  fixed patch", "  Trimtab"].into_iter().enumerate() {
            let [rate, p99] = [0, 1].map(|figure| median(rounds.iter().map(|round| round[side][figure])));
            row(name, format_args!("{rate:.0}/s, p99 {p99:.2} ms"));
        }
        let [rate, p99] = [0, 1].map(|figure| median(rounds.iter().map(|[base, ours]| ours[figure] / base[figure])));
        row("  ratio", format_args!("{:.0}% of the throughput, {p99:.2} times the p99", rate * 100.0));
        row("  Trimtab's memory so far", peak(&self.trimtab.process));
        rate
    }
}
