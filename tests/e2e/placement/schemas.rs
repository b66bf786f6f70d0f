//! Compares the schemas of Trimtab's placement CRDs with Open Cluster Management's.

use super::*;

const NAME: &str = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]";

#[test]
fn whatever_ocms_crds_accept_ours_accept() {
    let Some(theirs) = ocms_crds() else { return eprintln!("skipped, because TRIMTAB_TEST_OCM_CRDS is not set") };
    let (ours, mut stricter) = (our_crds(), Vec::new());
    for crd in &theirs {
        let ours = ours.iter().find(|it| name(it) == name(crd)).unwrap();
        for version in items(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true) {
            let path = format!("{}/{}", crd["spec"]["names"]["kind"], version["name"]).replace('"', "");
            let ours = items(&ours["spec"]["versions"]).iter().find(|it| it["name"] == version["name"]);
            let ours = ours.map_or(&Value::Null, |it| &it["schema"]["openAPIV3Schema"]);
            compare(&path, &version["schema"]["openAPIV3Schema"], ours, &mut stricter);
        }
    }
    assert!(stricter.is_empty(), "{stricter:#?}");
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Adds a line for each place at which `ours` may refuse or prune what `theirs` accepts.
fn compare(path: &str, theirs: &Value, ours: &Value, stricter: &mut Vec<String>) {
    let Some(keywords) = ours.as_object() else { return stricter.push(format!("{path} is missing")) };
    for (keyword, our) in keywords {
        let their = &theirs[keyword];
        let bounds = their.as_f64().zip(our.as_f64());
        let is_as_lenient = match keyword.as_str() {
            "properties" | "items" | "additionalProperties" => true,
            "title" | "description" | "default" | "nullable" | "x-kubernetes-preserve-unknown-fields" => true,
            "required" => items(our).iter().all(|field| items(their).contains(field)),
            "enum" => their.is_array() && items(their).iter().all(|value| items(our).contains(value)),
            "minimum" | "minLength" | "minItems" => bounds.is_some_and(|(their, our)| our <= their),
            "maximum" | "maxLength" | "maxItems" => bounds.is_some_and(|(their, our)| our >= their),
            // OCM writes its pattern for a label's key with and without this group, which changes nothing.
            "pattern" => {
                our == their || their.as_str().is_some_and(|it| *our == it.replace(NAME, &format!("({NAME})")))
            }
            _ => our == their,
        };
        stricter.extend((!is_as_lenient).then(|| format!("{path} has {keyword}: {our}, where OCM has {their}")));
    }
    let is_open = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    stricter.extend((is_open(theirs) && !is_open(ours)).then(|| format!("{path} prunes unknown fields")));
    let fields = theirs["properties"].as_object().into_iter().flatten();
    // The API server knows these fields of every object.
    let fields =
        fields.filter(|(field, _)| path.contains('.') || !["apiVersion", "kind", "metadata"].contains(&field.as_str()));
    let fields = fields.map(|(field, theirs)| (field.as_str(), theirs, &ours["properties"][field]));
    let elements = ["items", "additionalProperties"].map(|keyword| (keyword, &theirs[keyword], &ours[keyword]));
    for (step, theirs, our) in fields.chain(elements).filter(|(_, theirs, _)| !theirs.is_null()) {
        if !(our.is_null() && is_open(ours)) {
            compare(&format!("{path}.{step}"), theirs, our, stricter);
        }
    }
}
