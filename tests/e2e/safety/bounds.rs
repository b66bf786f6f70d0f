//! Tests that no template, log or cache can take a replica down.
