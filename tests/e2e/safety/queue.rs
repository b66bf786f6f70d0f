//! Tests that one failing neighbour holds up no other repair.
