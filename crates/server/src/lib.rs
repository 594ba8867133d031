//! atmost's server: the gateway, the API and the background work. All three act by giving commands to the engine.

mod api;
mod app;
mod audit;
mod auth;
mod background;
mod bodies;
mod config;
mod data_folder;
mod first_keys;
mod gateway;
mod listen;
mod metrics;
mod problem;
mod spool;
mod start;
mod upstream;

pub use self::{
    config::{Checked, CheckedRoute, CheckedUpstream, check},
    start::{Options, recover_operator_key, serve},
};
