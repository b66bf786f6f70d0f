//! Tests the sources that read the machine itself, on simulated machines. The simulated switches run lldpd.

use super::{
    Agent, join,
    machine::{self, Machine},
};
use crate::fixture::*;

const SOURCES: &str = r"
minimumReconciliationInterval: 100ms
lldp: {enabled: true, interface: auto}
network: {enabled: true}
hardware: {enabled: true, interval: 100ms}
hostname: {enabled: true, interval: 100ms, pattern: '^(?P<site>\w+)-r(?P<rack>\d+)'}
";

#[test]
fn a_bridged_machine_hears_both_its_switches_and_not_itself() {
    if !machine::can_be_made("LLDP and network facts over a bridge") {
        return;
    }
    let cluster = Cluster::stopped();
    let (node, kubeconfig) = (join(&cluster, "bridged"), Agent::kubeconfig(&cluster));
    // The host's name sorts first, so the agent would report it as the neighbour if it accepted the host's own frames.
    let [host, first, second] = ["aix-r12", "tor-a", "tor-b"].map(Machine::boot);
    host.connect(&cluster);
    host.run("cd /sys/class/dmi/id; echo ' SN 7' >chassis_serial; echo >chassis_asset_tag; echo Acme >sys_vendor");
    let start = |capabilities| Agent::start_as(host.trimtab(capabilities), &kubeconfig, &cluster, &node, SOURCES);
    let agent = start(",+net_raw");

    // The agent starts before the machine has a network.
    agent.await_log(&["lldp", "no default route"]);
    agent.await_log(&["hardware", "product_name"]);
    let mut facts = json!({
        "hardware": {"chassis_serial": "SN 7", "chassis_asset_tag": "", "vendor": "Acme"},
        "hostname": {"value": "aix-r12", "site": "aix", "rack": "12"},
    });
    eventually(|| agent.facts(), facts.clone());
    host.plug("eth0", &second);
    host.plug("eth1", &first);
    host.run(
        "ip link add br0 up type bridge; ip link set eth0 master br0; ip link set eth1 master br0
         ip address add 192.0.2.77/26 dev br0; ip address add 198.51.100.1/24 dev br0; ip route add default dev br0",
    );
    agent.await_fact("/network/subnet", "192.0.2.64/26");
    until(|| host.run("ip maddress show dev eth1"), |groups| groups.contains("01:80:c2:00:00:0e"));

    let (_own, _second) = (host.lldpd(), second.lldpd());
    agent.await_fact("/lldp/hostname", "tor-b");
    let mut first_lldpd = first.lldpd();
    let neighbour = |switch: &Machine, name: &str| {
        let chassis_id = switch.run("cat /sys/class/net/swp1/address");
        json!({"hostname": name, "description": format!("Switch {name}"), "chassis_id": chassis_id.trim(), "port_id": "swp1"})
    };
    let (a, b) = (neighbour(&first, "tor-a"), neighbour(&second, "tor-b"));
    facts["lldp"] = with(a.clone(), json!({"interfaces": {"eth0": b, "eth1": a}}));
    facts["network"] = json!({"subnet": "192.0.2.64/26"});
    eventually(|| agent.facts(), facts.clone());
    until(|| second.run("lldpcli show neighbors"), |heard| heard.contains("aix-r12"));

    // The first switch stays the reported neighbour, even after its lldpd shuts down and the agent restarts.
    first_lldpd.terminate().unwrap();
    agent.stop();
    let agent = start(",+net_raw");
    second.run("lldpcli configure system description Upgraded");
    let heard = agent.await_fact("/lldp/interfaces/eth0/description", "Upgraded");
    assert_eq!(heard["lldp"]["hostname"], "tor-a");

    // The agent listens again on an interface that is deleted and created with the same name.
    let replacement = Machine::boot("tor-c");
    host.run("ip link delete eth1");
    host.plug("eth1", &replacement);
    host.run("ip link set eth1 master br0");
    let _replacement = replacement.lldpd();
    let facts = agent.await_fact("/lldp/interfaces/eth1/hostname", "tor-c");
    assert_eq!(facts["lldp"]["hostname"], "tor-b");

    // Without NET_RAW only the LLDP source fails, and its last values stay published.
    agent.stop();
    let agent = start("");
    agent.await_log(&["lldp", "NET_RAW"]);
    host.run("ip address delete 192.0.2.77/26 dev br0; hostname other");
    let changes =
        json!({"network": {"subnet": "198.51.100.0/24"}, "hostname": {"value": "other", "site": null, "rack": null}});
    eventually(|| agent.facts(), with(facts, changes));
}
