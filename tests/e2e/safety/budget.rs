//! Tests that budgets make no cluster worse.
