//! The controllers' client of the API server. It shares its requests fairly among namespaces, stops writing when its
//! replica's Lease runs out, and hands over the objects of lists and watches undecoded.

mod client;
mod fair_queue;
#[cfg(test)]
mod fake;
mod lines;
mod list;
mod object;
mod owned;
mod rate;
mod users;
mod view;
mod watch;

pub use client::{ApiError, ApiRequest, Client, Conversation, Priority, Resource};
pub use fair_queue::FairQueue;
pub use lines::TextStream;
pub use object::{Change, Header, Object, Owner, WatchEvent};
pub use owned::is_owned;
pub use rate::{Rate, RateLimiter};
pub use view::View;
pub use watch::{Cursor, REWOUND, Watch};
