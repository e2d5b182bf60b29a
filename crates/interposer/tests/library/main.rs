//! The built library, preloaded into C programs on the simulated driver.
//!
//! These need files that `make test-crates` builds and fetches, so plain `cargo test` reports them as ignored.
//! It leaves out those named `as_root_*` for a user who cannot make namespaces.

mod concurrent;
mod concurrent_daemon;
mod concurrent_shares;
mod elastic;
mod finding;
mod frameworks;
mod ledgers;
mod loading;
mod machine;
mod memory;
mod owners;
mod pods;
mod processes;
mod puppet;
mod shares;
