//! Applies the policies in `examples/defaults`, and looks at what each does to the Pod of a Deployment.

use std::{collections::BTreeSet, fs};

use super::*;

const FOLDER: &str = "examples/defaults";
const EFFECTS: &str = "
ca-bundle:
  spec:
    volumes: [{name: ca-bundle, configMap: {optional: true}}]
    containers: [{volumeMounts: [{name: ca-bundle, mountPath: /etc/ssl/organisation}]}]
cost-labels: {metadata: {labels: {team: checkout, cost.example.com/centre: retail}}}
dns: {spec: {dnsConfig: {options: [{name: ndots, value: '2'}]}}}
graceful-shutdown: {spec: {containers: [{lifecycle: {preStop: {sleep: {seconds: 5}}}}]}}
proxy: {spec: {containers: [{env: [{name: HTTPS_PROXY}, {name: NO_PROXY}]}]}}
pull-secrets: {spec: {imagePullSecrets: [{name: registry-login}]}}
registry-mirror: {spec: {containers: [{image: mirror.example.com/hub/library/app}]}}
requests: {spec: {containers: [{resources: {requests: {cpu: 50m, memory: 64Mi}}}]}}
seccomp:
  spec:
    securityContext: {seccompProfile: {type: RuntimeDefault}}
    containers: [{securityContext: {allowPrivilegeEscalation: false}}]
spot-pool: {spec: {nodeSelector: {pool: spot}, tolerations: [{key: pool, value: spot}]}}
spread:
  spec:
    topologySpreadConstraints:
      - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}
      - {topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}
zone-label: {metadata: {labels: {topology.kubernetes.io/zone: north}}}
";

#[test]
fn each_example_does_what_it_says_and_plan_agrees() {
    let mut cluster = Cluster::running();
    cluster.discard_afterwards();
    let effects = yaml(EFFECTS);
    let files = fs::read_dir(FOLDER).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let tested = effects.as_object().unwrap().keys().map(|example| format!("{example}.yaml"));
    assert_eq!(BTreeSet::from_iter(files), BTreeSet::from_iter(tested));

    let labels = json!({"egress": "proxy", "capacity": "spot", "team": "shop", "cost.example.com/centre": "retail"});
    let shop = cluster.create_namespace("shop", labels);
    cluster.patch("Node/node-1", labelled(json!({"pool": "spot", "topology.kubernetes.io/zone": "north"})));
    assert!(!cluster.kubectl(&format!("apply -f {FOLDER}"), &NULL).contains("Warning"));
    for kind in ["PodPolicy", "MetadataPolicy"] {
        for policy in cluster.list(kind) {
            assert_eq!(
                condition(&cluster.observed(&format!("{kind}/{}", name(&policy))), "Ready")["reason"],
                "InForce"
            );
        }
    }
    let more =
        yaml("{metadata: {labels: {team: checkout}}, spec: {template: {spec: {terminationGracePeriodSeconds: 30}}}}");
    let deployment = with(workload(1, json!({"app": "web"})), more);
    shop.apply("Deployment/web", deployment.clone());

    let has_its_zone = |pods: &Vec<Value>| pods.iter().any(|pod| contains(pod, &effects["zone-label"]));
    let pod = until(|| shop.list("Pod"), has_its_zone).remove(0);
    for (example, effect) in effects.as_object().unwrap() {
        assert!(contains(&pod, effect), "{example} is not in effect in {pod:#}");
    }
    assert_eq!(shop.get("Deployment/web")["metadata"]["generation"], 1);

    let file = cluster.plane.dir().join("web.json");
    fs::write(&file, manifest("Deployment/web", deployment).to_string()).unwrap();
    let arguments = format!("--policy {FOLDER} -f {} -n shop --cluster-namespaces -o json", file.display());
    let plan = yaml(&cluster.plan(&arguments, &[]));
    let changes = plan["objects"].as_array().unwrap().iter().flat_map(|it| it["changes"].as_array().unwrap());
    let planned = BTreeSet::from_iter(changes.filter(|it| it["what"] == "default").map(|it| it["name"].to_string()));
    let record = yaml(annotation(&pod, DEFAULTS).as_str().unwrap());
    let set = record["policies"].as_object().unwrap().values().flat_map(|outcome| outcome["set"].as_array().unwrap());
    assert_eq!(planned, BTreeSet::from_iter(set.map(Value::to_string)));
}
