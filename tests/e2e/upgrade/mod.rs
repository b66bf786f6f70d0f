//! Upgrades and rollbacks between the last release and the version under test.
//!
//! This file has the handovers, and `stored.rs` has the state that they must keep.

mod baseline;
mod installation;
mod probes;
mod stored;

use self::{
    baseline::Baseline,
    installation::{
        Installation,
        Version::{self, Current, Release},
    },
};
use crate::fixture::*;

const SECRET: &str = "Secret/trimtab-tls";

#[test]
fn what_the_release_stored_survives_upgrades_and_rollbacks_and_can_be_withdrawn() {
    let mut trimtab = Installation::running(Release);
    let mut baseline = store_everything(&trimtab);
    check(&mut trimtab, &baseline, Release, "the release alone");

    trimtab.stop(Release);
    trimtab.deploy(Current);
    check(&mut trimtab, &baseline, Current, "an upgrade");

    trimtab.stop(Current);
    trimtab.deploy(Release);
    check(&mut trimtab, &baseline, Release, "a rollback");

    trimtab.deploy(Current);
    check(&mut trimtab, &baseline, Release, "the middle of a rolling upgrade");
    trimtab.stop(Release);
    check(&mut trimtab, &baseline, Current, "the end of a rolling upgrade");

    trimtab.deploy(Release);
    check(&mut trimtab, &baseline, Current, "the middle of a rolling rollback");
    trimtab.stop(Current);
    check(&mut trimtab, &baseline, Release, "the end of a rolling rollback");

    trimtab.stop(Release);
    stored::delete_offline_policies(&trimtab, &mut baseline);
    trimtab.deploy(Current);
    stored::assert_offline_policies_withdrawn(&trimtab);
    check(&mut trimtab, &baseline, Current, "an upgrade, with policies deleted while no replica ran");

    stored::withdraw_everything(&trimtab);
}

#[test]
fn what_this_version_stored_survives_a_rollback_and_can_be_withdrawn() {
    let mut trimtab = Installation::running(Current);
    let mut baseline = store_everything(&trimtab);

    trimtab.stop(Current);
    stored::delete_offline_policies(&trimtab, &mut baseline);
    trimtab.deploy(Release);
    stored::assert_offline_policies_withdrawn(&trimtab);
    check(&mut trimtab, &baseline, Release, "a rollback, with policies deleted while no replica ran");

    stored::withdraw_everything(&trimtab);
}

/// This form of the Secret does not last, so it cannot be part of the stored state.
#[test]
fn a_certificate_rotation_that_one_version_began_is_continued_by_the_other() {
    for (first, second) in [(Release, Current), (Current, Release)] {
        let mut trimtab = Installation::running(first);
        let own = trimtab.within(OWN_NAMESPACE);
        let files = || own.get(SECRET)["data"].take();
        own.delete(SECRET);
        let begun = until(files, |files| files["next.crt"].is_string() && files["next.key"].is_string());

        trimtab.stop(first);
        // With this lifetime, each step of a rotation takes 5 s instead of a minute.
        trimtab.deploy_with(second, &["--certificate-lifetime=40s"]);

        let continued = until(files, |files| files["tls.crt"] != begun["tls.crt"]);
        assert_eq!([&continued["tls.crt"], &continued["tls.key"]], [&begun["next.crt"], &begun["next.key"]]);
    }
}

fn store_everything(trimtab: &Installation) -> Baseline {
    stored::store(trimtab);
    probes::create(trimtab);
    stored::assert_stored(trimtab);
    trimtab.await_idle();
    Baseline::take(trimtab)
}

/// Asserts that the stored state is untouched, that `leader` repairs, and that the replicas admit.
fn check(trimtab: &mut Installation, baseline: &Baseline, leader: Version, stage: &str) {
    println!("Checking {stage}");
    trimtab.await_leader(leader);
    trimtab.await_idle();
    baseline.assert_untouched(trimtab);

    probes::assert_repaired(trimtab, leader);
    for version in trimtab.versions() {
        trimtab.route_to(version);
        // The release does not serve the secret path that this version registers.
        if version == Current || leader == Release {
            probes::assert_admitted(trimtab, version);
            baseline.assert_admission_changes_nothing(trimtab, version);
        } else {
            probes::assert_missed_and_repaired(trimtab);
            trimtab.route_to(leader);
        }
        stored::assert_stored(trimtab);
    }
    if leader == Current {
        assert_eq!(trimtab.status_of_plain_path(Current), "404");
    }
    baseline.assert_untouched(trimtab);
}
