//! Tests who may call the webhook, and what a refused registration costs.
