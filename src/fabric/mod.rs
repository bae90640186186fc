//! Connected RDMA endpoints between numbered members, on the system's libfabric.
//!
//! A [`Node`] is this process's member. It has one domain, one listener and one completion queue,
//! which all of its links share.

mod bursts;
mod closing;
mod connecting;
mod credit;
mod domain;
mod flow;
mod hello;
mod info;
mod library;
mod node;
mod region;
mod resting;
mod shield;
mod socket;
mod sys;
mod watch;
mod work;

pub use domain::Limits;
pub use hello::Window;
pub use info::{Request, usable};
pub use library::load;
pub use node::{Id, Node};
pub use work::{Action, Post};
