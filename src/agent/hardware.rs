//! The `hardware` source, which reports what the firmware's DMI tables say about the machine.

use std::{path::Path, thread::sleep, time::Duration};

use anyhow::{Context, ensure};

use super::{FactSink, files::read_file};
use crate::agent_config::{Hardware, Interval};

const DMI: &str = "/sys/class/dmi/id";
/// The name of each fact, and the file under [`DMI`] that holds it.
const FACTS: [(&str, &str); 4] = [
    ("chassis_serial", "chassis_serial"),
    ("chassis_asset_tag", "chassis_asset_tag"),
    ("vendor", "sys_vendor"),
    ("product", "product_name"),
];

pub fn run(config: &Hardware, mut sink: FactSink) -> ! {
    loop {
        sink.report(read(&sink));
        sleep(Interval::duration(&config.interval).unwrap_or(Duration::from_secs(60)));
    }
}

/// Reads each fact separately. Only root may read the serial number, and that must not hold back the other facts.
fn read(sink: &FactSink) -> anyhow::Result<()> {
    let mut causes = Vec::new();
    for (fact, file) in FACTS {
        match read_file(&Path::new(DMI).join(file)).context(file) {
            Ok(value) => sink.edit(|facts| drop(facts.insert(fact.into(), value.into()))),
            Err(error) => causes.push(format!("{error:#}")),
        }
    }
    ensure!(causes.is_empty(), "in {DMI}, cannot read {}", causes.join("; "));
    Ok(())
}
