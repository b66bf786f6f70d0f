//! The soak test, which `make soak` runs. Users keep changing objects while Trimtab and the API server keep failing.

mod checks;
mod churn;
mod drains;
mod neighbours;

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;

use self::{
    churn::Churn,
    drains::{DETACHED, Drains},
    neighbours::{FORBIDDEN, LASTING, Neighbours, STEADY},
};
use super::{Pods, Production};
use crate::{fixture::*, plane::User};

/// The time between two faults, which is long enough for Trimtab to get some work done.
const CALM: Duration = Duration::from_secs(4);
/// The longest time, in seconds, for which the leader is paused. It is longer than the Lease lasts.
const LONGEST_PAUSE: u64 = 18;
/// How long a replica leads with silent watches. It is longer than the grace that a deleted policy gets.
const SILENCE: Duration = Duration::from_secs(8);
/// A rotation's steps are then 30 s apart. With less, a replica whose watch hangs would miss two, and not be trusted.
const CERTIFICATE_LIFETIME: &str = "--certificate-lifetime=4m";

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Terminate,
    PauseLeader,
    HangNetwork,
    RestartApiServer,
    SilenceWatches,
    /// A Node is drained, and meanwhile a replica is killed or terminated.
    Drain,
}

impl Fault {
    const ALL: [Self; 7] = [
        Self::Kill,
        Self::Terminate,
        Self::PauseLeader,
        Self::HangNetwork,
        Self::RestartApiServer,
        Self::SilenceWatches,
        Self::Drain,
    ];
}

struct Soak {
    churn: Churn,
    drains: Drains,
    neighbours: Neighbours,
    /// The memory of the replica that is never restarted, sampled before and after each fault.
    resident_mib: Vec<f64>,
    /// The number of requests in the audit log at the start, because other tests may have used this control plane.
    earlier_requests: usize,
    production: Production,
}

impl Soak {
    fn start(seed: u64) -> Self {
        let mut cluster = Cluster::stopped();
        cluster.discard_afterwards();
        cluster.install_placement();
        cluster.permit_drains();
        let earlier_requests = cluster.requests().len();
        let values = json!({
            "drains": {"enabled": true}, "placement": {"enabled": true},
            "extraArgs": [CERTIFICATE_LIFETIME, "--report-interval=10s"],
        });
        let mut production = Production::on(cluster, values);
        // Faults end only the Pod at index 1, so the Pod at index 0 lasts the whole run. The leader is ended first.
        let leader = production.pods.leader();
        production.pods.running.swap(leader, 1);
        let neighbours = Neighbours::install(&production);
        Self {
            drains: Drains::install(&production),
            churn: Churn::start(&production, seed),
            neighbours,
            resident_mib: Vec::new(),
            earlier_requests,
            production,
        }
    }

    fn run(&mut self, length: Duration, mut random: Rng) {
        let (Self { churn, drains, resident_mib, production, .. }, is_over) = (self, &AtomicBool::new(false));
        let (began, mut deck, mut faults) = (Instant::now(), Vec::new(), 0);
        thread::scope(|scope| {
            // The writer has a deadline of its own, because `is_over` is never set if a fault panics.
            scope.spawn(move || {
                churn.go_on_while(|| !is_over.load(Relaxed) && began.elapsed() < length + Duration::from_mins(2))
            });
            while began.elapsed() < length || faults < Fault::ALL.len() {
                faults += 1;
                if deck.is_empty() {
                    deck = Fault::ALL.into();
                    random.shuffle(&mut deck);
                }
                let mut sample =
                    |it: &Production| resident_mib.push(it.pods.running[0].replica.process.memory_mib("VmRSS"));
                thread::sleep(CALM);
                sample(production);
                let fault = deck.remove(0);
                println!("{:4}s {fault:?}", began.elapsed().as_secs());
                production.suffer(fault, drains, &mut random);
                sample(production);
            }
            is_over.store(true, Relaxed);
        });
    }
}

impl Production {
    fn suffer(&mut self, fault: Fault, drains: &mut Drains, random: &mut Rng) {
        match fault {
            Fault::Kill | Fault::Terminate => self.replace_a_replica(fault),
            Fault::Drain => {
                let fault = if random.bool() { Fault::Kill } else { Fault::Terminate };
                self.await_a_lasting_certificate();
                let outages = drains.outages.len();
                drains.drain(random, || self.replace_a_replica(fault));
                if drains.outages.len() > outages {
                    self.show_missed_calls();
                }
            }
            Fault::PauseLeader => {
                let leader = self.pods.leader();
                let process = &mut self.pods.running[leader].replica.process;
                process.signal("STOP").unwrap();
                thread::sleep(Duration::from_secs(random.u64(1..=LONGEST_PAUSE)));
                process.signal("CONT").unwrap();
            }
            Fault::HangNetwork => self.pods.running[random.usize(..2)].network.hang(),
            Fault::RestartApiServer => self.cluster.plane.restart_api_server().unwrap(),
            Fault::SilenceWatches => self.lead_with_silent_watches(random),
        }
    }

    /// Each new leader starts a rotation's pause again, so the faults can make so short a certificate run out.
    fn await_a_lasting_certificate(&self) {
        let in_a_minute = || (jiff::Timestamp::now().as_second() + 60) as f64;
        for pod in &self.pods.running {
            until(|| pod.replica.metric("trimtab_certificate_expiry"), |expiry| *expiry > in_a_minute());
        }
    }

    /// Prints the last calls that did not reach a replica, because an eviction passes then.
    fn show_missed_calls(&self) {
        let log = self.plane.api_server().log();
        let missed = log.lines().rev().filter(|line| line.contains("failing open")).take(5);
        missed.for_each(|line| println!("{line}"));
    }

    fn replace_a_replica(&mut self, fault: Fault) {
        let mut pod = self.pods.running.remove(1);
        match fault {
            Fault::Kill => pod.replica.process.kill(),
            _ => assert!(pod.replica.process.terminate().unwrap().success()),
        }
        self.pods.add(&self.cluster);
    }

    /// Makes a replica take over that has never heard of a policy which is in force.
    fn lead_with_silent_watches(&mut self, random: &mut Rng) {
        assert!(self.pods.running.remove(1).replica.process.terminate().unwrap().success());
        until(|| self.pods.running[0].leads(), |leads| *leads);
        self.pods.add_behind_a_proxy(&self.cluster);
        let silence = |pods: &Pods, resources| pods.running[1].proxy.as_ref().unwrap().silence(resources);
        silence(&self.pods, &["metadatapolicies", "budgetpolicies", "nodepolicies", "namespaces", "services"]);

        let (key, steady) = (format!("{LASTING}-{}", random.u32(..)), format!("Deployment/{STEADY}"));
        let spec = json!({"match": {"resources": ["deployments.apps"]}, "labels": {&key: "a"}});
        self.submit(&format!("MetadataPolicy/{key}"), &spec.to_string());
        self.await_label(&steady, &key, "a");

        self.pods.running[0].replica.process.signal("STOP").unwrap();
        until(|| self.pods.running[1].leads(), |leads| *leads);
        self.pods.running[0].replica.process.signal("CONT").unwrap();
        thread::sleep(SILENCE);
        silence(&self.pods, &[]);
    }
}

#[test]
#[ignore = "it is for `make soak`"]
fn churn_and_faults_break_no_promise() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let (seed, seconds) = (setting("TRIMTAB_SOAK_SEED", 1), setting("TRIMTAB_SOAK_SECONDS", 60));
    let mut soak = Soak::start(seed);
    let certificate = |soak: &Soak| soak.production.own().get(super::SECRET)["data"]["tls.crt"].take();
    let first = certificate(&soak);
    // This starts a rotation, for which a short run could not wait.
    soak.production.own().delete(super::SECRET);
    eventually(|| certificate(&soak), first.clone());

    soak.run(Duration::from_secs(seconds), Rng::with_seed(seed));

    let repairs = soak.production.requests().iter().filter(|it| it.is_write() && it.resource != "leases").count();
    println!("seed {seed}: {} writes by users, {repairs} by Trimtab", soak.churn.writes);
    println!("resident MiB: {:.0?}", soak.resident_mib);
    until(|| soak.differences_from_plan(), Vec::is_empty);
    until(|| soak.drains.detached(), Vec::is_empty);
    until(|| certificate(&soak), |now| *now != first);
    assert_eq!([soak.violations(), checks::growth(&soak.resident_mib)].concat(), [""; 0]);
}

#[test]
fn each_check_can_fail() {
    let mut soak = Soak::start(0);
    let (web, budget) = ("Deployment/app-0", "PodDisruptionBudget/user-0");
    soak.churn.apply(web, workload(2, json!({"app": "app-0"})));
    soak.churn.apply(budget, json!({"spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "app-0"}}}}));
    until(|| soak.differences_from_plan(), Vec::is_empty);
    assert_eq!(soak.violations(), [""; 0]);
    soak.production.pods.running.clear();
    let rogue = Api::new(&soak.production.plane, User::Trimtab, &soak.production.namespace);

    rogue.patch_unseen(web, labelled(json!({"team": null})));
    assert_mentions(soak.differences_from_plan().concat(), &["app-0", "team"]);

    rogue.patch(budget, json!({"spec": {"maxUnavailable": 2}}));
    assert_mentions(soak.foreign_changes().concat(), &["Trimtab did patch", "is no longer as it was written"]);

    rogue.patch(web, json!({"spec": {"template": annotated(json!({"restarted": "now"}))}}));
    until(|| soak.restarts(), |restarts| restarts.concat().contains("app-0"));

    for role in ["other", "front"] {
        rogue.patch("Pod/p-1", labelled(json!({"role": role})));
        eventually(|| soak.production.endpoints() == 3, role == "front");
    }
    assert_eq!(soak.lost_endpoints(), ["the endpoints changed, and 3 are left"]);

    rogue.patch(&format!("Deployment/{STEADY}"), labelled(json!({LASTING: null})));
    rogue.delete(&format!("PodDisruptionBudget/{STEADY}-trimtab"));
    until(
        || soak.withdrawals().concat(),
        |found| found.contains("withdrew lasting") && found.contains("deleted steady"),
    );

    // With no replica running, an eviction passes at once.
    soak.drains.drain(&mut Rng::with_seed(0), || {});
    assert_mentions(soak.violations().concat(), &["had no ready Pod"]);
    let pod = soak.drains.await_calm().remove(0);
    soak.drains.api.patch(&format!("Pod/{}", name(&pod)), annotated(json!({DETACHED: "{}"})));
    assert_eq!(soak.drains.detached().len(), 1);

    // This webhook does what admission without a difference would do.
    let forbidden = json!([{"op": "add", "path": "/metadata/labels/audit", "value": format!("{FORBIDDEN}0")}]);
    let careless = Neighbour::serve(move |_| Neighbour::patch(&forbidden));
    soak.production.register(&careless, "Mutating", "services", &["UPDATE"]);
    let validator = soak.neighbours.validator.clone();
    let mut edit = || {
        soak.churn.edit_service(0, "gold");
        soak.refusals().concat()
    };
    until(&mut edit, |refusals| refusals.contains(&validator));

    let mut fail_closed = soak.production.get(CONFIGURATION)["webhooks"].take();
    fail_closed.as_array_mut().unwrap().iter_mut().for_each(|webhook| webhook["failurePolicy"] = "Fail".into());
    soak.production.patch(CONFIGURATION, json!({"webhooks": fail_closed}));
    let mut write = || {
        soak.churn.apply(web, workload(2, json!({"app": "app-0"})));
        soak.refusals().concat()
    };
    until(&mut write, |refusals| refusals.contains(r#"failed calling webhook "defaults"#));

    let leaking = |mib_each: f64| checks::growth(&Vec::from_iter((0..20).map(|at| 40.0 + mib_each * f64::from(at))));
    assert_eq!([leaking(0.0).len(), leaking(1.0).len()], [0, 1]);
}
