//! Decides each step in the life of the self-signed certificate. A step is one change of its Secret.
//!
//! A rotation has three steps, so that no call fails: the new CA joins the bundle, then its certificate is served, and
//! then the old CA is removed. Each CA signs once, and its key is not kept.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

use super::serving::{CA, CERTIFICATE, Files, KEY, TlsSettings};

/// The files of the certificate and key that wait to be served, each with the name that it will then have.
const NEXT: [(&str, &str); 2] = [("next.crt", CERTIFICATE), ("next.key", KEY)];
/// A certificate is valid from this long before it is issued, in case an API server's or a replica's clock is behind.
const BACKDATING: Duration = Duration::from_secs(3600);
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";

pub struct Rotation {
    pub settings: TlsSettings,
    pub lifetime: Duration,
}

/// What to do with the Secret next. A write comes with its reason, for the log.
pub enum Step {
    /// Write these files at once.
    Now(Files, &'static str),
    /// Write these files once every API server and every replica has had time to read the present ones.
    AfterPropagation(Files, &'static str),
    /// Nothing needs to change before this time.
    WaitUntil(Timestamp),
}

impl Rotation {
    /// Decides the next step from the Secret's files. `served` is the last valid set of files that this replica loaded.
    pub fn step(&self, stored: &Files, served: Option<&Files>, now: Timestamp) -> anyhow::Result<Step> {
        let read = |files: &Files| self.settings.read(files.clone(), now).ok().filter(|_| files.contains_key(CA));
        let Some(cert) = read(stored) else {
            return Ok(match served.filter(|served| read(served).is_some()) {
                // Restoring the served files keeps calls working. A rotation follows, because deleting the Secret is a
                // way to ask for a new key.
                Some(served) => Step::Now(self.with_next(served, now)?, "restored, and began a rotation"),
                None => Step::Now(promoted(&self.with_next(&Files::new(), now)?), "issued a certificate"),
            });
        };
        let bundle = String::from_utf8_lossy(stored.get(CA).map_or(&[], Vec::as_slice));
        let is_rotating = NEXT.iter().any(|(name, _)| stored.contains_key(*name));
        if is_rotating && read(&promoted(stored)).is_some() {
            return Ok(Step::AfterPropagation(promoted(stored), "serving the new certificate"));
        }
        if let Some(newest) = bundle.rfind(BEGIN).filter(|newest| !is_rotating && bundle.find(BEGIN) != Some(*newest)) {
            let pruned = stored.clone().into_iter().chain([(CA.into(), bundle[newest..].into())]).collect();
            if read(&pruned).is_some() {
                return Ok(Step::AfterPropagation(pruned, "no longer trusting the old CA"));
            }
        }
        let due = cert.expires.checked_sub(self.lifetime / 2)?;
        let outlives_the_setting = cert.expires > now.checked_add(self.lifetime + BACKDATING)?;
        if is_rotating || now >= due || outlives_the_setting {
            return Ok(Step::Now(self.with_next(stored, now)?, "trusting a new CA"));
        }
        Ok(Step::WaitUntil(due))
    }

    /// Returns the files with a new CA added to the bundle, and a certificate from it waiting to be served.
    fn with_next(&self, files: &Files, now: Timestamp) -> anyhow::Result<Files> {
        let params = |name: String, hosts: Vec<String>| {
            let mut params = CertificateParams::new(hosts)?;
            params.distinguished_name.push(DnType::CommonName, name);
            params.not_before = (SystemTime::from(now) - BACKDATING).into();
            params.not_after = (SystemTime::from(now) + self.lifetime).into();
            anyhow::Ok(params)
        };
        let mut ca = params(format!("Trimtab CA {now}"), Vec::new())?;
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let (mut leaf, key) =
            (params("Trimtab webhook".into(), vec![self.settings.host.clone()])?, KeyPair::generate()?);
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];

        let mut files = files.clone();
        files.entry(CA.into()).or_default().extend(ca.pem().bytes());
        let pair = [leaf.signed_by(&key, &ca)?.pem(), key.serialize_pem()];
        files.extend(NEXT.into_iter().zip(pair).map(|((name, _), pem)| (name.into(), pem.into())));
        Ok(files)
    }
}

/// Returns the files with the waiting certificate and key in place of the served ones.
fn promoted(files: &Files) -> Files {
    let mut files = files.clone();
    for (waiting, served) in NEXT {
        let pem = files.remove(waiting).unwrap_or_default();
        files.insert(served.into(), pem);
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::serving::certificates;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    fn rotation(host: &str, days: u32) -> Rotation {
        Rotation { settings: TlsSettings::new(host.into(), None).unwrap(), lifetime: DAY * days }
    }

    fn day(number: u32) -> Timestamp {
        "2030-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + DAY * number
    }

    /// Returns each content that the Secret goes through until there is nothing more to do.
    fn steps(rotation: &Rotation, stored: &Files, served: Option<&Files>, now: Timestamp) -> Vec<Files> {
        let next = |stored: &Files| match rotation.step(stored, served, now).unwrap() {
            Step::Now(files, _) | Step::AfterPropagation(files, _) => Some(files),
            Step::WaitUntil(_) => None,
        };
        std::iter::successors(next(stored), next).take(9).collect()
    }

    fn issued() -> Files {
        let [files] = steps(&rotation("a.example", 100), &Files::new(), None, day(0)).try_into().unwrap();
        files
    }

    /// Asserts that a handshake succeeds when a replica is one step ahead of an API server, or one step behind it.
    fn assert_seamless(before: &Files, steps: &[Files], now: Timestamp) {
        let all: Vec<_> = [before].into_iter().chain(steps).collect();
        for (served, trusted) in all.windows(2).flat_map(|pair| [(pair[0], pair[1]), (pair[1], pair[0])]) {
            let files = served.clone().into_iter().chain([(CA.into(), trusted[CA].clone())]).collect();
            assert!(rotation("a.example", 1).settings.read(files, now).is_ok());
        }
        let last = steps.last().unwrap();
        assert_ne!(last[KEY], before[KEY]);
        assert_eq!((certificates(&last[CA]).unwrap().len(), last.len()), (1, 3));
    }

    #[test]
    fn a_certificate_is_rotated_at_half_of_its_lifetime_with_no_gap_in_trust() {
        let (rotation, first) = (rotation("a.example", 100), issued());
        assert!(steps(&rotation, &first, None, day(49)).is_empty());
        assert_seamless(&first, &steps(&rotation, &first, None, day(50)), day(50));
    }

    #[test]
    fn a_lost_secret_or_a_shorter_lifetime_rotates_with_no_gap_in_trust() {
        let first = issued();
        assert_seamless(&first, &steps(&rotation("a.example", 100), &Files::new(), Some(&first), day(1)), day(1));
        assert_seamless(&first, &steps(&rotation("a.example", 10), &first, None, day(1)), day(1));
    }

    #[test]
    fn a_damaged_next_pair_is_never_served() {
        let rotation = rotation("a.example", 100);
        let mut staged = steps(&rotation, &issued(), None, day(50)).remove(0);
        staged.insert("next.key".into(), b"junk".into());
        assert_seamless(&staged, &steps(&rotation, &staged, None, day(50)), day(50));
    }

    #[test]
    fn a_certificate_that_has_expired_or_is_for_another_host_is_replaced_at_once() {
        let first = issued();
        for (host, now) in [("a.example", day(101)), ("b.example", day(1))] {
            let [replaced] = steps(&rotation(host, 100), &first, Some(&first), now).try_into().unwrap();
            assert!(rotation(host, 100).settings.read(replaced, now).is_ok());
        }
    }
}
