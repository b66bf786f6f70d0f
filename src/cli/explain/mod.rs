//! The `trimtab explain` command, which tells an application team what the policies have done to one of its objects.

mod records;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use kube::Client;

use self::records::Subject;
use super::{
    output::print_screen,
    values::{ClusterValuesArgs, SystemNamespacesArgs, dns_label},
};
use crate::{
    features,
    k8s::{ClusterArgs, Listing, Object, ObjectId},
    plan::{KindAndName, Plan, PlanRequest},
    policy::api::{Example, PolicyStatus},
    terminal::{ASIDE, HEADING, NOTABLE, PLAIN, Screen},
};

const EXAMPLE: &str = "\
Example:
  $ trimtab explain deployment/web -n shop";

/// Each of these has an annotation, and what it does.
const OPT_OUTS: [(&str, &str); 5] = [
    (
        "trimtab.dev/ignore: \"true\"",
        "No policy applies to the object, and no PodPolicy to its Pods, unless the policy enforces.",
    ),
    ("the same on the pod template", "The Pods get no labels and annotations either."),
    ("trimtab.dev/max-unavailable", "The workload's budget gets this value. A budget of your own replaces Trimtab's."),
    ("trimtab.dev/surge: \"false\"", "A drain does not start a Pod's replacement first."),
    (
        "",
        "A label or a field that you set yourself stays, unless a policy enforces it or replaces an image's registry.",
    ),
];

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The object, such as deployment/web
    #[arg(value_name = "KIND/NAME")]
    target: KindAndName,
    /// The object's namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,
    /// The namespace that Trimtab runs in
    #[arg(long, env = "TRIMTAB_NAMESPACE", value_name = "NAME", default_value = "trimtab-system", value_parser = dns_label)]
    trimtab_namespace: String,
    #[command(flatten, next_help_heading = "As if run with")]
    system: SystemNamespacesArgs,
    #[command(flatten)]
    cluster_values: ClusterValuesArgs,
}

impl Args {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<()> {
        let (client, namespaces) = (cluster.client().await?, self.system.with_own(self.trimtab_namespace));
        let mut request = features::all(None).plan_request(None, self.namespace, namespaces);
        let id = request.identify(&self.target, &client).await?;
        let subject = Subject::read(&client, &id).await?;
        let mut screen = Screen::default();
        subject.show(&mut screen);

        // A plan for the whole namespace covers the object's Pods too.
        request.namespace = Some(id.namespace.to_string()).filter(|namespace| !namespace.is_empty());
        request.target = request.namespace.is_none().then_some(self.target);
        request.skips_forbidden = true;
        request.no_policies.cluster = self.cluster_values.or_installed(&client, &request.namespaces.own).await;
        screen.gap().line(HEADING, "What is pending, held back or not matched");
        if let Err(error) = show_reasons(&mut screen, request, client, &subject).await {
            screen.line(NOTABLE, format_args!("  That is not known: {error:#}"));
        }

        screen.gap().line(HEADING, "How to opt out");
        screen
            .table(&["ANNOTATION", "EFFECT"], OPT_OUTS.map(|(name, effect)| (PLAIN, vec![name.into(), effect.into()])));
        print_screen(screen)
    }
}

async fn show_reasons(
    screen: &mut Screen,
    mut request: PlanRequest,
    client: Client,
    subject: &Subject,
) -> anyhow::Result<()> {
    let input = request.read_cluster(&[], client.clone()).await?;
    ensure!(input.policy_set.policies.metas().next().is_some(), "the cluster has no policy");
    let gaps = input.skipped.clone();
    Plan::of(input, &mut request.planners, Timestamp::now())?.render_objects(screen, &subject.shown());

    // Only the leader learns of a refusal, and it names a few of the objects in each status.
    let ids = Vec::from_iter(subject.related().map(ObjectId::to_string));
    for resource in request.no_policies.resources() {
        let show = |policy: Object| {
            for hold in PolicyStatus::of(&policy).holds {
                for Example { object, message } in hold.examples.iter().filter(|it| ids.contains(&it.object)) {
                    let policy = format!("{}/{}", policy.kind.api.kind, policy.id.name);
                    screen.line(NOTABLE, format_args!("  ! {policy}: {object}: {message}; {}", hold.way_out));
                }
            }
        };
        Listing::of(resource.clone(), &["status"])
            .each(&client, show)
            .await
            .with_context(|| format!("cannot list {resource}"))?;
    }
    gaps.iter().for_each(|gap| screen.line(ASIDE, format_args!("  {gap}")));
    Ok(())
}
