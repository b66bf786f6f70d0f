//! `make demo` shows Trimtab at work on a local control plane. The program's argument is the path of the binary.

#[allow(dead_code, unused_imports, reason = "the tests share this module, and each uses a part of it")]
#[path = "../plane/mod.rs"]
mod plane;

mod nodes;
mod placement;
mod surge;

use std::{
    ffi::OsString,
    fs,
    io::{IsTerminal, stdout},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use crate::plane::{Plane, Process, User, free_port};

const LIMIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
const TEAM: &str = "-o jsonpath={.metadata.labels.team}";

fn main() -> Result<()> {
    let binary = std::env::args_os().nth(1).context("give the path of the trimtab binary")?;
    println!("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback");
    let demo = Demo { plane: Plane::start()?, binary };
    let mut trimtab = demo.install()?;
    let steps = [
        Demo::admit,
        Demo::protect,
        Demo::repair,
        Demo::drain,
        surge::drain,
        nodes::label,
        placement::place,
        Demo::report,
    ];
    steps.iter().try_for_each(|step| step(&demo)).map_err(|error| error.context(trimtab.failure("was running")))?;

    if stdout().is_terminal() {
        println!("\nThe cluster stays up until Ctrl-C. To explore it from another terminal:\n");
        println!("  export KUBECONFIG={}", demo.plane.kubeconfig(User::Admin).display());
        println!("  {} get trimtab", demo.plane.kubectl().get_program().display());
        println!("  {} report", demo.binary.display());
        tokio::runtime::Runtime::new()?.block_on(tokio::signal::ctrl_c())?;
    }
    ensure!(trimtab.terminate()?.success(), trimtab.failure("failed"));
    Ok(())
}

struct Demo {
    plane: Plane,
    binary: OsString,
}

impl Demo {
    fn trimtab(&self) -> Command {
        let mut trimtab = Command::new(&self.binary);
        trimtab.env_clear().env("KUBECONFIG", self.plane.kubeconfig(User::Admin));
        trimtab
    }

    fn install(&self) -> Result<Process> {
        fs::write(self.plane.dir().join("crds.yaml"), self.trimtab().args(["crds", "--placement"]).output()?.stdout)?;
        self.kubectl("apply --server-side -f crds.yaml")?;
        self.kubectl("wait --for=condition=Established -f crds.yaml")?;
        // kubectl caches discovery for hours, so it would not find the new `trimtab` category.
        fs::remove_dir_all(self.plane.dir().join(".kube"))?;
        let mut run = self.trimtab();
        run.args(["run", "--drains", "--placement-alone"]);
        run.args([format!("--webhook-listen=:{}", free_port()), format!("--admin-listen=:{}", free_port())]);
        let process = Process::spawn(&mut run, self.plane.dir().join("trimtab.log"))?;

        println!("\nTrimtab is running, with the policies in examples/");
        let applied =
            self.plane.kubectl().args(["apply", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/examples")]).output()?;
        ensure!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
        self.kubectl("wait --for=condition=Ready trimtab --all")
            .map_err(|error| error.context(process.failure("was starting")))?;
        self.kubectl("get trimtab -o name")?.lines().for_each(|policy| println!("  {policy} is Ready"));
        Ok(process)
    }

    fn admit(&self) -> Result<()> {
        println!("\n1. A Deployment is labelled as it is written, from its Namespace");
        self.kubectl("create namespace shop")?;
        self.show("label namespace shop team=payments")?;
        // Cordoning the other nodes puts every Pod on node-1, which a later step drains.
        self.kubectl("cordon node-2 node-3")?;
        let create = "create deployment web --image=web --replicas=3";
        println!("  $ kubectl {create}");
        let labels = self.kubectl(&format!("{create} -o jsonpath={{.metadata.labels}}"))?;
        ensure!(labels.contains(r#""team":"payments""#), "admission did not set the label: {labels}");
        println!("  the API server's answer already has {labels}");
        Ok(())
    }

    fn protect(&self) -> Result<()> {
        println!("\n2. Once its pods are ready, it gets a disruption budget");
        self.await_budget()?;
        self.kubectl("get pdb")?.lines().for_each(|line| println!("  {line}"));
        self.kubectl("uncordon node-2 node-3").map(drop)
    }

    fn repair(&self) -> Result<()> {
        println!("\n3. What is removed comes back");
        self.show("label deployment web team-")?;
        self.await_output(&format!("get deployment web {TEAM}"), "payments")?;
        println!("  the label team=payments is back");
        self.show("delete pdb web-trimtab")?;
        self.await_budget()?;
        println!("  the budget web-trimtab is back");
        Ok(())
    }

    fn drain(&self) -> Result<()> {
        println!("\n4. The node with all three pods is drained, one pod at a time");
        let watch = "get deployment web --watch -o jsonpath={.status.readyReplicas}{'\\n'}";
        let watch = Process::spawn(&mut self.command(watch), self.plane.dir().join("ready.log"))?;
        // No replacement can start at first, so only the budget stands between the drain and an outage.
        self.kubectl("cordon node-2 node-3")?;
        println!("  $ kubectl drain node-1");
        let mut drain = Process::spawn(&mut self.command("drain node-1"), self.plane.dir().join("drain.log"))?;
        wait("the budget to hold the drain", || drain.log().contains("would violate the pod's disruption budget"))?;
        println!("  the drain has taken one pod, and waits for its replacement");
        self.kubectl("uncordon node-2 node-3")?;
        ensure!(drain.wait(LIMIT)?.success(), drain.failure("failed"));
        self.await_budget()?;
        self.kubectl("uncordon node-1")?;
        let fewest = watch.log().lines().map(|ready| ready.parse().unwrap_or(0)).min();
        ensure!(fewest == Some(2), "the fewest ready pods were {fewest:?}");
        println!("  node-1 is drained, and at least 2 of 3 pods were ready throughout");
        Ok(())
    }

    fn report(&self) -> Result<()> {
        println!("\n8. Someone writes a budget that never lets a pod go, and the report finds it");
        self.show("create deployment db --image=db")?;
        self.show("annotate deployment db trimtab.dev/surge=false")?;
        self.show("create pdb db --selector=app=db --min-available=1")?;
        self.await_output("get pdb db -o jsonpath={.status.currentHealthy}", "1")?;
        println!("  $ trimtab report --refresh");
        let report = String::from_utf8(self.trimtab().args(["report", "--refresh"]).output()?.stdout)?;
        ensure!(report.contains("shop/db never allows a disruption"), "the report missed it:\n{report}");
        report.lines().take_while(|line| *line != "Coverage").for_each(|line| println!("  {line}"));
        Ok(())
    }

    fn await_budget(&self) -> Result<()> {
        self.await_output("get pdb web-trimtab -o jsonpath={.status.disruptionsAllowed}", "1")
    }

    fn await_output(&self, arguments: &str, expected: &str) -> Result<()> {
        wait(&format!("`kubectl {arguments}` to print {expected}"), || {
            self.kubectl(arguments).is_ok_and(|it| it == expected)
        })
    }

    fn show(&self, arguments: &str) -> Result<()> {
        println!("  $ kubectl {arguments}");
        self.kubectl(arguments).map(drop)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut kubectl = self.plane.kubectl();
        kubectl.current_dir(self.plane.dir()).arg("--namespace=shop").args(arguments.split(' '));
        kubectl
    }

    fn kubectl(&self, arguments: &str) -> Result<String> {
        let output = self.command(arguments).output()?;
        ensure!(output.status.success(), "kubectl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

fn wait(what: &str, holds: impl Fn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !holds() {
        if started.elapsed() > LIMIT {
            bail!("gave up waiting for {what}");
        }
        thread::sleep(POLL);
    }
    Ok(())
}
