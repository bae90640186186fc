//! Connects two members, with no channel but libfabric's own connection requests.
//!
//! A link takes its first receives before it has an endpoint, and each attempt posts them before it
//! connects or accepts. So once either side is connected, both have theirs in place. A server holds
//! no request that it is not waiting for: it says why not, and the client tries again.

use super::credit::TOKEN_BITS;
use super::domain;
use super::flow::{self, Flow};
use super::hello::{Hello, Refusal, Window};
use super::info::Info;
use super::library::{describe, error};
use super::node::{Id, Link, Node, State};
use super::sys::*;
use super::watch::Watch;
use super::work::Target;
use crate::transport::Key;
use crate::{Error, Result};
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// How a link gets connected.
pub(super) struct Attempts {
    is_server: bool,
    channel: u32,
    /// What this side's hello offers.
    offer: Window,
    /// The receives that each attempt starts with, in order.
    pub receives: Vec<Key>,
    /// When a client calls again.
    pub next: Option<Instant>,
    pub may_repeat: bool,
    pause: Duration,
    last_failure: Option<Error>,
    /// Orders the servers that wait for the same caller.
    serial: u64,
}

impl Link {
    fn greeted(&mut self, hello: &Hello) {
        (self.peer, self.peer_token) = (hello.window, hello.token & TOKEN_BITS);
    }
}

impl Node {
    /// Makes a link that takes receives. Its hello will offer `region`, which leaves it good for
    /// nothing else, or else the scratch memory that notes and fences need.
    pub fn create_link(
        &mut self,
        member: u32,
        is_server: bool,
        channel: u32,
        region: Option<Id>,
    ) -> Result<Id> {
        if !self.members.contains_key(&member) {
            let mut known: Vec<_> = self.members.keys().collect();
            known.sort();
            return Err(Error::argument(format!(
                "{member} is not among the members {known:?}"
            )));
        }
        let offer = match region {
            Some(region) => self.share(region)?,
            None => self.scratch.registration.window,
        };
        self.serial += 1;
        Ok(self.links.insert(Link {
            endpoint: None,
            member,
            state: State::New,
            attempts: Attempts {
                is_server,
                channel,
                offer,
                receives: Vec::new(),
                next: None,
                may_repeat: true,
                pause: FIRST_PAUSE,
                last_failure: None,
                serial: self.serial,
            },
            watch: Watch::default(),
            burst: Default::default(),
            flow: (self.domain.is_on_sockets && region.is_none()).then(Flow::default),
            peer: Window::default(),
            peer_token: 0,
            is_exchange: region.is_some(),
            sending: 0,
            receiving: 0,
            waiter: None,
            deadline: None,
            fault: None,
        }))
    }

    /// Starts to connect. The result of the returned operation is the peer's [`Window`].
    pub fn connect(&mut self, id: Id, timeout: Duration) -> Result<Key> {
        if self
            .links
            .get(id)
            .is_none_or(|link| link.state != State::New)
        {
            return Err(Error::state("the endpoint is closed"));
        }
        let key = self.wait_on(id, timeout);
        let link = &mut self.links[id];
        link.state = State::Waiting;
        link.attempts.next = (!link.attempts.is_server).then(Instant::now);
        Ok(key)
    }

    pub(super) fn dial(&mut self, id: Id) {
        let address = self.members[&self.links[id].member];
        match self.domain.endpoint_to(address) {
            Ok(endpoint) => self.attempt(id, endpoint, |endpoint, hello| {
                domain::connect(endpoint, address, hello)
            }),
            Err(cause) => {
                self.links[id].state = State::Handshake;
                self.fault(id, cause);
            }
        }
    }

    pub(super) fn answer(&mut self, request: Info, data: &[u8]) {
        let (id, hello) = match self.server_for(data) {
            Ok(found) => found,
            Err(refusal) => return self.domain.reject(request, &refusal.encode()),
        };
        self.links[id].greeted(&hello);
        match self.domain.endpoint(&request) {
            Ok(endpoint) => self.attempt(id, endpoint, domain::accept),
            // The provider may have taken the request or not, so it is not safe to reject.
            Err(cause) => self.fault(id, cause),
        }
    }

    fn server_for(&self, data: &[u8]) -> Result<(Id, Hello), Refusal> {
        let hello = Hello::decode(data).ok_or(Refusal::Stranger)?;
        if hello.to != self.id {
            return Err(Refusal::IAm(self.id));
        }
        if !self.members.contains_key(&hello.from) {
            return Err(Refusal::Stranger);
        }
        let waiting = self.links.iter().filter(|(_, link)| {
            let Attempts {
                is_server, channel, ..
            } = link.attempts;
            let is_free = is_server && link.state == State::Waiting && link.fault.is_none();
            is_free && (link.member, channel) == (hello.from, hello.channel)
        });
        let first = waiting.min_by_key(|(_, link)| link.attempts.serial);
        first.map(|(id, _)| (id, hello)).ok_or(Refusal::NotWaiting)
    }

    fn attempt(
        &mut self,
        id: Id,
        endpoint: Fid<fid_ep>,
        greet: impl FnOnce(&Fid<fid_ep>, &[u8]) -> Result<()>,
    ) {
        let link = &mut self.links[id];
        link.state = State::Handshake;
        self.shaking_hands = true;
        let Attempts { channel, offer, .. } = link.attempts;
        let hello = Hello {
            from: self.id,
            to: link.member,
            channel,
            token: flow::token(id),
            window: offer,
        };
        let receives = link.attempts.receives.clone();
        if let Some(flow) = &mut link.flow {
            *flow = Flow::default();
        }
        link.endpoint = Some(endpoint);
        let post = |key| {
            let work = self.work(key);
            self.post_late(key, work, Target::default())
        };
        let greeted = match (receives.into_iter().all(post), &self.links[id].endpoint) {
            (true, Some(endpoint)) => greet(endpoint, &hello.encode()),
            _ => Err(error(FI_EAGAIN, "cannot post the first receives")),
        };
        if let Err(cause) = greeted {
            self.fault(id, cause);
        }
    }

    pub(super) fn connected(&mut self, id: Id, data: &[u8]) {
        let link = &mut self.links[id];
        if link.state != State::Handshake {
            return;
        }
        if !link.attempts.is_server {
            match Hello::decode(data) {
                Some(hello) if hello.from == link.member => link.greeted(&hello),
                _ => return self.give_up(id, "what listens there is not a Pinion fabric".into()),
            }
        }
        link.state = State::Open;
        link.deadline = None;
        link.attempts.receives = Vec::new();
        if let Some(key) = link.waiter.take() {
            self.table.remove(key);
            self.events
                .done(key, [link.peer.base, link.peer.size, link.peer.key]);
        }
        self.review(id);
    }

    /// A message can overtake the event that says that the server is connected.
    #[cold]
    pub(super) fn received_early(&mut self, id: Id, key: Key) {
        let attempts = &mut self.links[id].attempts;
        attempts.receives.retain(|pending| *pending != key);
        if attempts.is_server {
            self.connected(id, &[]);
        }
    }

    pub(super) fn refused(&mut self, id: Id, code: u32, data: &[u8]) {
        let reason = match Refusal::decode(data) {
            Some(Refusal::IAm(other)) => {
                return self.give_up(id, format!("member {other} listens there"));
            }
            Some(Refusal::Stranger) => format!("it does not have {} as a member", self.id),
            Some(Refusal::NotWaiting) => "it is not waiting as the server of this channel".into(),
            None => describe(code),
        };
        self.fault(id, error(code, reason));
    }

    fn give_up(&mut self, id: Id, reason: String) {
        self.links[id].attempts.may_repeat = false;
        let message = format!("cannot connect to {}: {reason}", self.peer_name(id));
        self.fault(id, error(FI_ECONNREFUSED, message));
    }

    /// Drops a failed attempt. Its receives stay in the table for the next.
    pub(super) fn back_off(&mut self, id: Id) {
        self.links[id].state = State::Waiting;
        self.close_endpoint(id);
        let Link {
            attempts, fault, ..
        } = &mut self.links[id];
        attempts.last_failure = fault.take();
        attempts.next = (!attempts.is_server).then(|| Instant::now() + attempts.pause);
        attempts.pause = LONGEST_PAUSE.min(attempts.pause * 2);
    }

    pub(super) fn not_connected_in_time(&self, id: Id) -> Error {
        let attempts = &self.links[id].attempts;
        let reason = match &attempts.last_failure {
            Some(failure) => failure.to_string(),
            None if attempts.is_server => "it has not called as the client of this channel".into(),
            None => "it has not answered".into(),
        };
        error(
            FI_ETIMEDOUT,
            format!("timed out connecting to {}: {reason}", self.peer_name(id)),
        )
    }

    fn peer_name(&self, id: Id) -> String {
        let member = self.links[id].member;
        match self.members.get(&member) {
            Some(address) => format!("member {member} at {address}"),
            None => format!("member {member}"),
        }
    }
}
