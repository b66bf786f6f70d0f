//! Measures the time that each kind of admission adds to a write.

use super::{
    NAMESPACES, Rivals, only_in,
    writes::{Write, defaults},
};
use crate::{fixture::*, measure::*, objects::examples};

const WRITES: usize = 1500;

pub fn run() {
    let rivals = Rivals::start();
    let seccomp = examples("defaults", "PodPolicy").into_iter().find(|policy| name(policy) == "seccomp").unwrap();
    let matching = json!({"spec": {"match": {"namespaceSelector": only_in("trimtab")}}});
    rivals.cluster.create("PodPolicy/seccomp", with(seccomp, matching));
    // Without a webhook to call, the baseline's update would lack the labels.
    rivals.cluster.within("baseline").patch("Deployment/web", labelled(defaults().into()));
    for write in Write::ALL {
        rivals.register(write.name(), &format!("/{}", write.name()), write, "baseline");
        rivals.add_built_in(write);
    }
    rivals.await_admission(Write::Update, "built-in");
    rivals.cluster.within("built-in").patch("Deployment/web", labelled(defaults().into()));
    Write::ALL.into_iter().for_each(|write| rivals.time(write));
}

impl Rivals {
    fn add_built_in(&self, write: Write) {
        let (name, expression) = (write.name(), write.apply_configuration());
        let policy = json!({
            "matchConstraints": {"namespaceSelector": only_in("built-in"), "resourceRules": write.rules()},
            "reinvocationPolicy": "Never",
            "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}],
        });
        self.cluster.create(&format!("MutatingAdmissionPolicy/{name}"), json!({"spec": policy}));
        self.cluster.create(&format!("MutatingAdmissionPolicyBinding/{name}"), json!({"spec": {"policyName": name}}));
    }

    /// Makes the write in each namespace in shuffled order, so that other load on the machine affects all alike.
    fn time(&self, write: Write) {
        NAMESPACES[1..].iter().for_each(|namespace| self.await_admission(write, namespace));
        let (dry_runs, mut samples) = (NAMESPACES.map(|it| self.dry_run(write, it)), [const { Vec::new() }; 4]);
        let reviews = |part: &str| self.trimtab.metric(&format!("trimtab_admission_duration_seconds_{part}"));
        let before = ["count", "sum"].map(reviews);
        let (mut order, mut random) = ([0, 1, 2, 3], fastrand::Rng::with_seed(1));
        for _ in 0..WRITES {
            random.shuffle(&mut order);
            for side in order {
                samples[side].push(milliseconds(|| assert_eq!(write.has_defaults(&dry_runs[side]()), side > 0)));
            }
        }
        assert_eq!(reviews("count") - before[0], WRITES as f64, "Trimtab was not called once for each of its writes");
        let [nobody, baseline, built_in, trimtab] = samples.map(median);
        row(&format!("a dry-run {} with no admission", write.name()), format_args!("{nobody:.2} ms"));
        for (name, took) in [("MutatingAdmissionPolicy", built_in), ("fixed patch", baseline), ("Trimtab", trimtab)] {
            let ratio = (took - nobody) / (built_in - nobody);
            row(&format!("  added by {name}"), format_args!("{:.2} ms, {ratio:.2} times", took - nobody));
        }
        row(
            "    of which in Trimtab",
            format_args!("mean {:.2} ms", (reviews("sum") - before[1]) / WRITES as f64 * 1e3),
        );
    }
}
