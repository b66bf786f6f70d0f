//! Tests that the logs of a reconcile say which object and policy they are about.

use std::{io::Read, sync::Arc};

use serde_json::{Value, json};
use tracing::{Dispatch, level_filters::LevelFilter};
use tracing_subscriber::fmt::format::FmtSpan;

use super::fixture::{Fixture, outage};

#[tokio::test(start_paused = true)]
async fn a_reconcile_and_its_write_run_in_a_span_that_names_the_object_and_the_policy() {
    // While there is only one subscriber, tracing lets another test's thread switch a span off for all threads.
    let _second = Dispatch::new(tracing_subscriber::fmt().with_max_level(LevelFilter::OFF).finish());
    let mut log = tempfile::NamedTempFile::new().unwrap();
    let subscriber =
        tracing_subscriber::fmt().json().with_max_level(LevelFilter::DEBUG).with_span_events(FmtSpan::CLOSE);
    let _default = tracing::subscriber::set_default(subscriber.with_writer(Arc::new(log.reopen().unwrap())).finish());

    let fixture = Fixture::leader().await;
    fixture.script().error = outage();
    fixture.drift("a");
    fixture.run_until(50).await;

    let mut text = String::new();
    log.read_to_string(&mut text).unwrap();
    let lines = Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let span_of = |message| &lines.iter().find(|line| line["fields"]["message"] == message).expect(message)["span"];
    // The policy is taken from the findings, so the span gets it only when the reconciler has returned.
    let mut expected = json!({"name": "reconcile", "reconciler": "scripted", "object": "configmaps/a"});
    assert_eq!(*span_of("reconciling"), expected);
    expected["policy"] = json!("MetadataPolicy/p");
    for message in ["close", "writing", "cannot write"] {
        assert_eq!(*span_of(message), expected, "{message}");
    }
}
