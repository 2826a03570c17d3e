//! The daemon's guarantees, under crashes, damage, outages, overload and bad input.

mod access;
mod background;
mod clocks;
mod crashes;
mod fixture;
mod kafka;
mod kafka_faults;
mod kafka_settings;
mod kafka_tracker;
mod limits;
mod operations;
mod pipeline;
mod raw_http;
mod rejections;
mod reload;
mod steady_state;
mod storage;
#[path = "../support/mod.rs"]
mod support;
