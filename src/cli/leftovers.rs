//! The `trimtab leftovers` command, which lists what Trimtab no longer looks after, and can remove it.

use anyhow::ensure;

use super::{output::print_screen, values::dns_label};
use crate::{
    features,
    k8s::ClusterArgs,
    leftovers::{Extent, Leftover, Removal, Scanner, clear, decide, scan},
    terminal::{ASIDE, HEADING, PLAIN, Screen, counted},
};

const EXAMPLE: &str = "\
Examples:
  $ trimtab leftovers
  $ trimtab leftovers --clear --all";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// Remove Trimtab's records, and leave what policies have set
    #[arg(long)]
    clear: bool,
    /// Also remove the labels, annotations, taints and budgets that policies have set, and Trimtab's CRDs
    #[arg(long, requires = "clear")]
    all: bool,
    /// List and clear only the objects in this namespace
    #[arg(short, long, value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,
    /// The namespace in which Trimtab runs, or ran
    #[arg(long, env = "TRIMTAB_NAMESPACE", value_name = "NAME", default_value = "trimtab-system", value_parser = dns_label)]
    trimtab_namespace: String,
}

impl Args {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<()> {
        let (client, no_policies) = (cluster.client().await?, features::all(None).no_policies());
        let scanner = Scanner { client, only: self.namespace, own_namespace: self.trimtab_namespace, no_policies };
        let (objects, mut failures) = scan(&scanner).await?;
        let context = scanner.context().await?;
        print_screen(listing(&decide(&objects, &context), context.installed.is_some(), scanner.only.as_deref()))?;
        if self.clear {
            let extent = if self.all { Extent::RecordsAndValues } else { Extent::Records };
            let cleared = clear(&scanner, objects, extent, &mut failures).await?;
            let mut screen = Screen::default();
            screen.line(HEADING, format_args!("Cleared {}.", counted(cleared, "object")));
            print_screen(screen)?;
        }
        ensure!(failures.is_empty(), "more may be left:\n{}", failures.join("\n"));
        Ok(())
    }
}

fn listing(leftovers: &[Leftover], is_installed: bool, only: Option<&str>) -> Screen {
    let mut screen = Screen::default();
    if is_installed {
        screen.line(ASIDE, "Trimtab is installed, so only what deleted policies have left is listed.");
    }
    if let Some(namespace) = only {
        let text =
            format!("Only the namespace {namespace} is listed, and never Trimtab's own ledger, Lease and Secrets.");
        screen.line(ASIDE, text);
    }
    let mut section = |heading: &str, part: fn(&Leftover) -> &Removal| {
        let mut listed = leftovers.iter().filter(|it| !part(it).is_empty()).peekable();
        if listed.peek().is_some() {
            screen.gap().line(HEADING, heading);
            screen.table(
                &["OBJECT", "LEFT"],
                listed.map(|it| (PLAIN, vec![it.object.id.to_string(), describe(part(it))])),
            );
        }
    };
    section("Trimtab's records, which --clear removes", |it| &it.records);
    section("What may be in use, which only --clear --all removes", |it| &it.values);
    if leftovers.is_empty() {
        screen.line(PLAIN, "Nothing is left.");
    }
    screen
}

fn describe(removal: &Removal) -> String {
    if removal.deletes {
        return "the whole object".into();
    }
    let keys = removal.edits.iter().map(|(key, rest)| format!("{}{key}", if rest.is_some() { "part of " } else { "" }));
    Vec::from_iter(keys).join(", ")
}
