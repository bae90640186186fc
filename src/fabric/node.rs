//! A member of a fabric: its state, and the pass that drives it.

use super::bursts::{Burst, Bursts};
use super::connecting::Attempts;
use super::domain::{Domain, Limits, Notice};
use super::flow::Flow;
use super::hello::Window;
use super::info::Request;
use super::library::error;
use super::region::{Region, Scratch};
use super::resting::Resting;
use super::socket::Callers;
use super::sys::*;
use super::watch::Watch;
use super::work::Work;
pub use crate::transport::Id;
use crate::transport::{Driver, Events, Key, RequestTable, Rest};
use crate::{Error, Result};
use slotmap::SlotMap;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// A link has ended. The error says why, and its subject is the link. Shared with `FabricLoop`.
pub const ENDED: u32 = 2;

/// Reading connection events is a system call, so only one idle pass in this many does it.
const PASSES_PER_ROUND: u32 = 512;

/// What a pass with completions counts as, since it takes longer.
const BUSY_PASS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Takes its first receives, before it is connected.
    New,
    /// A server waits for its caller; a client, for its next attempt.
    Waiting,
    Handshake,
    Open,
    /// Delivers what was sent, and takes nothing new.
    Closing,
}

/// A connection to one member. It outlasts the libfabric endpoints of its failed attempts.
pub(super) struct Link {
    pub endpoint: Option<Fid<fid_ep>>,
    pub member: u32,
    pub state: State,
    pub attempts: Attempts,
    pub watch: Watch,
    pub burst: Burst,
    /// Present on a socket provider, unless the link is for an exchange.
    pub flow: Option<Flow>,
    /// What the peer's hello offered.
    pub peer: Window,
    pub peer_token: u32,
    /// Whether the hellos offer users' regions, which no fence may touch.
    pub is_exchange: bool,
    /// The user's pending sends, writes and reads.
    pub sending: usize,
    pub receiving: usize,
    /// The connect or close that is waited for, and until when.
    pub waiter: Option<Key>,
    pub deadline: Option<Instant>,
    /// Why the link, or its attempt, ends at the close of this pass.
    pub fault: Option<Error>,
}

/// This process's member. One thread at a time may use it. Fields are dropped in order.
pub struct Node {
    pub(super) links: SlotMap<Id, Link>,
    pub(super) regions: SlotMap<Id, Region>,
    pub(super) scratch: Scratch,
    pub(super) domain: Domain,
    pub(super) table: RequestTable<Work>,
    pub(super) events: Events,
    pub(super) id: u32,
    pub(super) members: HashMap<u32, SocketAddr>,
    /// Counts the work that has been posted, to keep its order.
    pub(super) serial: u64,
    /// Sends, writes and reads that are pending on all links.
    pub(super) sending: usize,
    /// Whether the last completion was large, so that its answer will take a while.
    pub(super) bulky: bool,
    /// Whether a link is in its handshake, and whether one has a fault.
    pub(super) shaking_hands: bool,
    pub(super) faulty: bool,
    /// Whether the provider was given something after the last pass.
    pub(super) unpolled: bool,
    /// The links that the next pass attends to.
    pub(super) listed: Vec<Id>,
    pub(super) looked_at: Instant,
    pub(super) bursts: Bursts,
    callers: Option<Callers>,
    passes_left: u32,
    resting: Resting,
}

// SAFETY: the domain was opened for use by any one thread at a time.
unsafe impl Send for Node {}

impl Node {
    pub fn open(request: &Request, id: u32) -> Result<Self> {
        let domain = Domain::open(request)?;
        Ok(Self {
            links: SlotMap::default(),
            regions: SlotMap::default(),
            scratch: Scratch::new(&domain)?,
            members: HashMap::from([(id, domain.address)]),
            callers: domain.is_on_sockets.then(|| Callers::of(domain.address)),
            domain,
            table: RequestTable::new(std::ptr::null()),
            events: Events::default(),
            id,
            serial: 0,
            sending: 0,
            bulky: false,
            shaking_hands: false,
            faulty: false,
            unpolled: false,
            listed: Vec::new(),
            looked_at: Instant::now(),
            bursts: Bursts::default(),
            passes_left: 0,
            resting: Resting::default(),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.domain.address
    }

    pub fn limits(&self) -> Limits {
        self.domain.limits
    }

    pub fn add_member(&mut self, id: u32, address: SocketAddr) -> Result<()> {
        if address.is_ipv4() != self.address().is_ipv4() {
            return Err(Error::argument(format!(
                "member {id} at {address} and this one at {} use different versions of IP",
                self.address()
            )));
        }
        self.members.insert(id, address);
        Ok(())
    }

    /// Ends the member's links at once.
    pub fn remove_member(&mut self, id: u32) {
        self.members.remove(&id);
        let cause = error(FI_ECANCELED, format!("member {id} was removed"));
        for link in self.links_where(|link| link.member == id) {
            self.end(link, &cause);
        }
    }

    /// Ends everything at once. The node must not be polled afterwards.
    pub fn shut_down(&mut self) {
        let cause = error(FI_ECANCELED, "the fabric was closed");
        for link in self.links_where(|_| true) {
            self.end(link, &cause);
        }
        self.members.clear();
        // A socket provider never closes a caller that has yet to send its request, unless it sees
        // that connection end.
        let callers = self.callers.as_ref().map_or(0, Callers::hang_up);
        for _ in 0..=callers {
            self.read_notices();
        }
        self.regions.clear();
        self.domain.stop_listening();
    }

    pub(super) fn links_where(&self, wanted: impl Fn(&Link) -> bool) -> Vec<Id> {
        let found = self.links.iter().filter(|(_, link)| wanted(link));
        found.map(|(id, _)| id).collect()
    }

    /// Marks a link to be ended once the completions in hand are dealt with. The first cause counts.
    pub(super) fn fault(&mut self, link: Id, cause: Error) {
        self.links[link].fault.get_or_insert(cause);
        self.faulty = true;
    }

    /// Ends no link itself, so it may run in the middle of a batch of completions.
    pub(super) fn read_notices(&mut self) -> bool {
        let mut any = false;
        while let Some(notice) = self.domain.next_notice() {
            any = true;
            match notice {
                Notice::Requested(request, data) => self.answer(request, &data),
                Notice::Connected(endpoint, data) => {
                    if let Some(link) = self.link_of(endpoint) {
                        self.connected(link, &data);
                    }
                }
                Notice::Ended(endpoint, code, data) => match self.link_of(endpoint) {
                    Some(link) if self.links[link].state == State::Handshake => {
                        self.refused(link, code, &data)
                    }
                    Some(link) => self.fault(link, self.links[link].lost()),
                    None => {}
                },
            }
        }
        any
    }

    fn link_of(&self, endpoint: *mut fid) -> Option<Id> {
        let owns = |link: &Link| {
            link.endpoint
                .as_ref()
                .is_some_and(|own| own.fid() == endpoint)
        };
        self.links_where(owns).pop()
    }

    /// Attends to connections and timers.
    fn round(&mut self) -> bool {
        self.passes_left = PASSES_PER_ROUND;
        let mut advanced = self.read_notices();
        let now = Instant::now();
        for link in self.links_where(|link| link.due().is_some_and(|due| due <= now)) {
            if self
                .links
                .get(link)
                .is_some_and(|link| link.deadline.is_some_and(|due| due <= now))
            {
                self.expire(link);
                advanced = true;
            } else if self
                .links
                .get(link)
                .is_some_and(|link| link.state == State::Waiting)
            {
                self.dial(link);
            }
        }
        if self.next_look().is_some_and(|due| due <= now) {
            self.look(now);
        }
        self.shaking_hands = self
            .links
            .values()
            .any(|link| link.state == State::Handshake);
        advanced
    }

    /// Acts on faults. Ending one link reads completions, which may bring more.
    fn settle(&mut self) {
        while std::mem::take(&mut self.faulty) {
            for id in self.links_where(|link| link.fault.is_some()) {
                let link = &mut self.links[id];
                match link.fault.clone() {
                    Some(_) if link.state == State::Handshake && link.attempts.may_repeat => {
                        self.back_off(id)
                    }
                    Some(cause) => self.end(id, &cause),
                    None => {}
                }
            }
        }
    }
}

impl Link {
    /// When the link next calls its peer or gives up.
    fn due(&self) -> Option<Instant> {
        let call = self.attempts.next.filter(|_| self.state == State::Waiting);
        call.into_iter().chain(self.deadline).min()
    }

    /// Whether it has been connected.
    #[inline]
    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Open | State::Closing)
    }

    pub fn lost(&self) -> Error {
        error(
            FI_ECONNRESET,
            format!("the connection to member {} has ended", self.member),
        )
    }
}

impl Driver for Node {
    #[inline]
    fn poll(&mut self) -> bool {
        self.end_bursts();
        let mut advanced = false;
        if self.passes_left == 0 || self.shaking_hands {
            advanced = self.round();
        }
        self.passes_left -= 1;
        while let Some(link) = self.listed.pop() {
            self.attend(link);
            advanced = true;
        }
        self.unpolled = false;
        advanced |= self.read_completions();
        if self.faulty {
            self.settle();
            advanced = true;
        }
        if advanced {
            self.passes_left = self.passes_left.saturating_sub(BUSY_PASS);
            self.resting.note_progress();
            self.unpolled = true;
        }
        advanced
    }

    fn arm(&mut self) -> Rest {
        self.passes_left = 0;
        if self.unpolled || self.faulty || !self.listed.is_empty() || self.bursts.are_held() {
            return Rest::Busy;
        }
        let due = self
            .links
            .values()
            .filter_map(Link::due)
            .chain(self.next_look())
            .min();
        let timer: Option<Duration> = due.map(|due| due.saturating_duration_since(Instant::now()));
        let armed = self.domain.may_sleep();
        self.resting.plan(armed, self.domain.interests(), timer)
    }

    #[inline]
    fn is_transferring(&self) -> bool {
        self.sending > 0 || self.bulky
    }

    fn events(&mut self) -> &mut Events {
        &mut self.events
    }
}
