//! Multi-frame messages: headers and frames, each an ordinary message with the same tag.
//!
//! Receives on one tag take turns, so that none takes another's frames for its header.

use super::notices::Notice;
use super::operation::{Job, Operation, Owner};
use super::{Id, Worker, am, event};
use crate::handle::Handle;
use crate::memory::{self, Span};
use crate::transport::{Event, Key};
use crate::ucx::wire::frames::{self, Announced, Frame};
use crate::ucx::{Payload, feature, status};
use crate::{Error, Result};
use std::collections::{BTreeMap, VecDeque};

/// Pinion's default `RNDV_THRESH`.
const EAGER_LIMIT: usize = 8192;

#[derive(Default)]
pub struct Groups {
    by_key: BTreeMap<Key, Group>,
    /// The receives of each tag that have yet to post their frames; the first has its turn.
    turns: BTreeMap<u64, VecDeque<Key>>,
}

#[derive(Default)]
struct Group {
    endpoint: Id,
    tag: u64,
    stage: Stage,
    parts: usize,
    failure: Option<Error>,
    announced: Announced,
    buffers: Vec<Handle>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    Queued,
    /// Waiting for the header that this operation receives.
    Header(Key),
    Allocating,
    #[default]
    Moving,
}

impl Worker {
    pub fn tag_multi_send(
        &mut self,
        endpoint: Id,
        payloads: Vec<Payload>,
        tag: u64,
    ) -> Result<Key> {
        self.require(feature::TAG)?;
        self.usable(endpoint)?;
        if payloads.len() > frames::MAX_FRAMES {
            return Err(Error::argument(format!(
                "{} frames are too many; the limit is {}",
                payloads.len(),
                frames::MAX_FRAMES
            )));
        }
        self.context
            .memory_type(payloads.iter().any(|payload| payload.device))?;
        let described: Vec<_> = payloads
            .iter()
            .map(|frame| Frame {
                size: frame.length,
                device: frame.device,
            })
            .collect();
        let parts = frames::encode(&described)
            .map(Payload::bytes)
            .chain(payloads);
        let sends = parts.map(|payload| Operation::new(Job::TagSend { tag }, payload, endpoint));
        Ok(self.submit_together(sends.collect()))
    }

    /// An `event::FRAME` hands over each frame before the end.
    pub fn tag_multi_recv(&mut self, endpoint: Id, tag: u64) -> Result<Key> {
        self.require(feature::TAG)?;
        self.usable(endpoint)?;
        let key = self.add_group(Group {
            endpoint,
            tag,
            stage: Stage::Queued,
            ..Group::default()
        });
        let turns = self.groups.turns.entry(tag).or_default();
        turns.push_back(key);
        if turns.len() == 1 {
            self.await_header(key);
        }
        self.settle();
        Ok(key)
    }

    /// Submits operations that end as one.
    pub(super) fn submit_together(&mut self, parts: Vec<Operation>) -> Key {
        let key = self.add_group(Group::default());
        self.post_parts(key, parts.into_iter());
        self.settle();
        key
    }

    fn add_group(&mut self, group: Group) -> Key {
        let key = self.insert(Operation::new(Job::Group, Payload::EMPTY, Id::default()));
        self.groups.by_key.insert(key, group);
        key
    }

    fn group(&mut self, key: Key) -> &mut Group {
        self.groups
            .by_key
            .get_mut(&key)
            .expect("a group outlives its parts")
    }

    fn post_parts(&mut self, key: Key, parts: impl Iterator<Item = Operation>) {
        let (mut posted, mut failure) = (0, None);
        for part in parts {
            match self.enqueue(part.owned_by(Owner::Group(key))) {
                Ok(_) => posted += 1,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        // One more part stands for the posting itself, so that a message without frames ends too.
        self.group(key).parts = posted + 1;
        self.part_ended(key, failure);
    }

    fn await_header(&mut self, key: Key) {
        let Group { endpoint, tag, .. } = *self.group(key);
        let header = Payload::bytes(vec![0; frames::HEADER_BYTES]);
        let receive = Operation::new(
            Job::TagRecv {
                tag,
                mask: u64::MAX,
            },
            header,
            endpoint,
        );
        let part = self
            .enqueue(receive.owned_by(Owner::Header(key)))
            .expect("host memory needs no CUDA call");
        let group = self.group(key);
        (group.stage, group.parts) = (Stage::Header(part), 1);
    }

    pub(super) fn header_received(&mut self, key: Key, header: &[u8]) {
        let (limit, has_cuda) = (self.options.limits.message_bytes, self.context.has_cuda);
        let group = self.group(key);
        match group.announced.add(header, limit) {
            Err(error) => return self.part_ended(key, Some(error)),
            Ok(true) => return self.await_header(key),
            Ok(false) => {}
        }
        let mut on_device = group
            .announced
            .frames
            .iter()
            .filter(|frame| frame.device)
            .map(|frame| frame.size);
        if let Some(error) = group.announced.past(limit) {
            self.receive_frames(key, Vec::new(), Some(error));
        } else if !has_cuda {
            let failure = on_device
                .find(|size| *size >= EAGER_LIMIT)
                .map(am::needs_cuda);
            self.receive_frames(key, Vec::new(), failure);
        } else if on_device.next().is_some() {
            // Allocating on the device may run the user's code, which must not happen in here.
            group.stage = Stage::Allocating;
            self.events.push(
                Event {
                    kind: event::FRAMES_WANTED,
                    key,
                    values: [0; 3],
                },
                &[],
            );
        } else {
            self.receive_frames(key, Vec::new(), None);
        }
    }

    /// The sizes of the device buffers that an `event::FRAMES_WANTED` asks for.
    pub fn frames_wanted(&mut self, key: Key) -> Result<Vec<usize>> {
        let group = self
            .groups
            .by_key
            .get(&key)
            .filter(|group| group.stage == Stage::Allocating);
        let frames = &group
            .ok_or_else(|| Error::state("the receive has ended"))?
            .announced
            .frames;
        Ok(frames
            .iter()
            .filter(|frame| frame.device)
            .map(|frame| frame.size)
            .collect())
    }

    /// Takes over the device buffers. With a failure, they may be fewer than were wanted.
    pub fn supply_frames(
        &mut self,
        key: Key,
        buffers: Vec<Handle>,
        failure: Option<Error>,
    ) -> Result<()> {
        self.frames_wanted(key)?;
        self.receive_frames(key, buffers, failure);
        self.settle();
        Ok(())
    }

    /// Frames without a buffer are received all the same, into nothing, to keep the tag in step.
    fn receive_frames(
        &mut self,
        key: Key,
        device_buffers: Vec<Handle>,
        mut failure: Option<Error>,
    ) {
        let has_cuda = self.context.has_cuda;
        let group = self.group(key);
        let (endpoint, tag) = (group.endpoint, group.tag);
        let mut device_buffers = device_buffers.into_iter();
        let mut parts = Vec::with_capacity(group.announced.frames.len());
        for frame in std::mem::take(&mut group.announced.frames) {
            let buffer = match (frame.device && has_cuda, &failure) {
                (true, _) => device_buffers
                    .next()
                    .ok_or_else(|| Error::state("a device frame has no buffer")),
                (false, None) => memory::allocate_message(frame.size),
                (false, Some(error)) => Err(error.clone()),
            };
            group.buffers.extend(buffer.as_ref().ok());
            let payload =
                buffer.and_then(|buffer| Payload::destination(Span::new(buffer, 0, frame.size)?));
            let payload = payload.unwrap_or_else(|error| {
                failure.get_or_insert(error);
                Payload::EMPTY
            });
            parts.push(Operation::new(
                Job::TagRecv {
                    tag,
                    mask: u64::MAX,
                },
                payload,
                endpoint,
            ));
        }
        let refused = failure.is_some() && group.buffers.is_empty();
        (group.stage, group.failure) = (Stage::Moving, failure);
        if refused {
            // The frames may never come, so the refusal does not wait for them.
            for part in parts.drain(..) {
                self.enqueue(part.owned_by(Owner::Nobody))
                    .expect("an empty payload needs no CUDA call");
            }
        }
        self.post_parts(key, parts.into_iter());
        self.give_up_turn(key, tag);
    }

    /// A frame that is shorter than announced would leave old bytes in its buffer.
    pub(super) fn frame_received(&mut self, key: Key, announced: usize, received: u64) {
        let short = (received != announced as u64).then(|| {
            status::error(
                status::INVALID_PARAM,
                format!("the peer announced a frame of {announced} bytes and sent {received}"),
            )
        });
        self.part_ended(key, short);
    }

    fn give_up_turn(&mut self, key: Key, tag: u64) {
        let Some(turns) = self.groups.turns.get_mut(&tag) else {
            return;
        };
        let Some(place) = turns.iter().position(|waiting| *waiting == key) else {
            return;
        };
        turns.remove(place);
        match turns.front().copied() {
            None => drop(self.groups.turns.remove(&tag)),
            Some(next) if place == 0 => self.await_header(next),
            Some(_) => {}
        }
    }

    pub(super) fn part_ended(&mut self, key: Key, failure: Option<Error>) {
        let group = self.group(key);
        group.failure = group.failure.take().or(failure);
        group.parts -= 1;
        if group.parts > 0 {
            return;
        }
        let Some(group) = self.groups.by_key.remove(&key) else {
            return;
        };
        if group.stage != Stage::Moving {
            self.give_up_turn(key, group.tag);
        }
        self.hand_over(key, group.buffers);
        match group.failure {
            Some(error) => self.mailbox.push(Notice::Failed { key, error }),
            None => self.mailbox.end(key, status::OK, 0, 0),
        }
    }

    /// Also after a failure: closing a device buffer may run the user's code.
    fn hand_over(&mut self, key: Key, buffers: Vec<Handle>) {
        for buffer in buffers {
            self.events.push(
                Event {
                    kind: event::FRAME,
                    key,
                    values: [buffer.0 as u64, 0, 0],
                },
                &[],
            );
        }
    }

    /// Whether an operation is part of a multi-frame message that has begun to arrive.
    pub(super) fn is_in_mid_message(&self, operation: &Operation) -> bool {
        match operation.owner {
            Owner::Group(_) => true,
            Owner::Header(key) => !self.groups.by_key[&key].announced.frames.is_empty(),
            _ => false,
        }
    }

    /// Withdraws a receive that has had none of its message.
    pub(super) fn withdraw_group(&mut self, key: Key, cause: &Error) {
        let Some(group) = self.groups.by_key.get_mut(&key) else {
            return;
        };
        match group.stage {
            Stage::Queued => {
                group.parts = 1;
                self.part_ended(key, Some(cause.clone()));
            }
            Stage::Header(part) if group.announced.frames.is_empty() => {
                self.withdraw(part, cause, false)
            }
            _ => {}
        }
    }

    /// Fails the receives that wait for their turn, of one endpoint or of all.
    pub(super) fn fail_queued_groups(&mut self, endpoint: Option<Id>, cause: &Error) {
        let groups = self.groups.by_key.iter();
        let queued = groups.filter(|(_, group)| {
            group.stage == Stage::Queued && endpoint.is_none_or(|id| id == group.endpoint)
        });
        for key in queued.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.withdraw_group(key, cause);
        }
    }

    /// Gives up the messages that will never end.
    pub(super) fn drop_groups(&mut self) {
        for (key, group) in std::mem::take(&mut self.groups).by_key {
            self.hand_over(key, group.buffers);
        }
    }
}
