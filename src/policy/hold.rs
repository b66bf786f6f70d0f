//! Why a change that a policy wants is not made, and what a person can do about it.

use serde::{Deserialize, Serialize};

/// Why a change is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Cause {
    /// The policy's generation would change more objects than `maxChanges` allows.
    Approval,
    /// A validator refuses the key.
    Refused,
    /// The write keeps failing.
    Failing,
    /// The change would take a Pod out of a Service.
    Service,
    /// Someone else's webhook would answer the write by changing what a workload or a Pod runs.
    PodTemplate,
    /// The taint would leave Trimtab no Node to run on.
    Toleration,
    /// The taint would evict Pods, and another Node has just had its turn.
    TaintPace,
    /// A controller cannot create the Pods that the policy matches. The policy may or may not be why.
    PodsRefused,
}

impl Cause {
    pub const ALL: [Self; 8] = [
        Self::Approval,
        Self::Refused,
        Self::Failing,
        Self::Service,
        Self::PodTemplate,
        Self::Toleration,
        Self::TaintPace,
        Self::PodsRefused,
    ];

    /// What is said of a change that is held for [`Self::PodTemplate`].
    pub const RESTARTS_PODS: &str =
        "another webhook would answer this write by changing the spec, which can restart Pods";

    pub fn way_out(self) -> &'static str {
        match self {
            Self::Approval => "narrow the policy, or annotate it with trimtab.dev/approve and its generation",
            Self::Refused => {
                "change the policy or the validator; if the validator only forbids changes, set match.createdAfter"
            }
            Self::Failing => "remove the cause of the error; Trimtab keeps trying",
            Self::Service => "change the Service's selector or the policy, or set allowDisruption",
            Self::PodTemplate => "restart the workload when it suits you, or set allowDisruption",
            Self::Toleration => "add the toleration to Trimtab's Pods, narrow the policy, or set allowDisruption",
            Self::TaintPace => "wait, or set allowDisruption",
            Self::PodsRefused => "if a default is the cause, change the policy or exclude the workload",
        }
    }

    /// Returns the reason that a policy with such a hold gives for not being ready. Other holds are Trimtab's own
    /// caution, and leave the policy ready.
    pub fn stalls_as(self) -> Option<&'static str> {
        match self {
            Self::Approval => Some("NeedsApproval"),
            Self::Refused => Some("Refused"),
            Self::Failing => Some("Failing"),
            Self::Service | Self::PodTemplate | Self::Toleration | Self::TaintPace | Self::PodsRefused => None,
        }
    }
}
