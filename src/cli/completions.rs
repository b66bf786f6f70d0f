//! The `trimtab completions` command, which prints a shell's completion script.

use clap_complete::Shell;

use super::output::print;

const EXAMPLE: &str = "\
Example:
  $ source <(trimtab completions bash)";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The shell that is to read the script
    shell: Shell,
}

impl Args {
    pub fn run(self, mut command: clap::Command) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "trimtab", &mut script);
        print(String::from_utf8(script)?)
    }
}
