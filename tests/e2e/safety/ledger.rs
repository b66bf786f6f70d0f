//! Tests that nothing is removed on a guess.
