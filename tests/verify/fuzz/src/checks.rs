//! What must hold for any input, besides that no parser panics or overflows.

use crate::hello::{Hello, Refusal};
use crate::sizes::{number_after, parse_size};
use crate::ticket::Ticket;
use crate::ucx::text;
use crate::ucx::wire::{address, am, control::Control, frames, key};

pub const ALL: [fn(&[u8]); 9] = [
    worker_address,
    message_header,
    control_header,
    frame_headers,
    remote_key,
    fabric_greeting,
    buffer_ticket,
    ucx_text,
    size,
];

/// An address says where it ends, and at most eight bytes may follow.
fn worker_address(bytes: &[u8]) {
    let id = address::worker_id(bytes);
    if address::check(bytes).is_ok() {
        assert!(id.is_some() || bytes[0] & 0xf == 1);
        assert!(address::check(&bytes[..bytes.len() - 9]).is_err());
        assert!(address::check(&[bytes, &[0; 9]].concat()).is_err());
    }
}

fn message_header(bytes: &[u8]) {
    if let Ok(header) = am::Header::decode(bytes)
        && let Ok(again) = header.encode()
    {
        assert_eq!(am::Header::decode(&again).unwrap(), header);
    }
}

fn control_header(bytes: &[u8]) {
    if let Some(control) = Control::decode(bytes) {
        assert_eq!(control.encode()[0], bytes[0]);
        assert_eq!(Control::decode(&control.encode()), Some(control));
    }
}

/// Each part of the input gives the start of a header and the start of its sizes.
fn frame_headers(bytes: &[u8]) {
    const LIMIT: usize = 1 << 20;
    let _ = frames::Announced::default().add(bytes, LIMIT);
    let mut announced = frames::Announced::default();
    for part in bytes.as_chunks::<41>().0 {
        let mut header = [0; frames::HEADER_BYTES];
        header[..17].copy_from_slice(&part[..17]);
        header[9 + 4 * frames::PER_HEADER..][..24].copy_from_slice(&part[17..]);
        match announced.add(&header, LIMIT) {
            Ok(true) => {}
            Ok(false) => break,
            Err(_) => return,
        }
    }
    let total: usize = announced.frames.iter().map(|frame| frame.size).sum();
    assert_eq!(announced.past(LIMIT).is_some(), total > LIMIT);
    let mut again = frames::Announced::default();
    frames::encode(&announced.frames).for_each(|header| _ = again.add(&header, LIMIT).unwrap());
    assert_eq!(again.frames, announced.frames);
}

/// The input also gets a right checksum, to reach what lies behind that.
fn remote_key(bytes: &[u8]) {
    for bytes in [bytes, &[&key::hash(bytes).to_le_bytes(), bytes].concat()] {
        if let Ok(key) = key::RemoteKey::decode(bytes) {
            assert_eq!(key.encode(), bytes);
            if let Some(id) = key.handle() {
                assert!(key.packed.ends_with(&key::name_handle(&[], id)));
            }
            assert!(key.base.checked_add(key.size).is_some() && key.packed.len() >= 9);
        }
    }
}

fn fabric_greeting(bytes: &[u8]) {
    if let Some(hello) = Hello::decode(bytes) {
        assert!(bytes.starts_with(&hello.encode()));
    }
    if let Some(refusal) = Refusal::decode(bytes) {
        assert_eq!(refusal.encode()[..5], bytes[..5]);
        assert_eq!(Refusal::decode(&refusal.encode()), Some(refusal));
    }
}

fn buffer_ticket(bytes: &[u8]) {
    if let Ok(ticket) = Ticket::parse(bytes) {
        assert_eq!(ticket.to_bytes(), bytes);
    }
}

fn ucx_text(bytes: &[u8]) {
    // No bytes hide a setting that comes before them.
    let keys = text::keys_in(&[b"UCX_TLS=tcp\n", bytes].concat());
    assert_eq!(keys[0], "TLS");
    assert!(keys.iter().all(|key| key == key.trim()));
    let line = String::from_utf8_lossy(bytes);
    assert_eq!(
        text::normalize(&line),
        text::normalize(&format!(" {line}\r"))
    );
    let names = text::transports_in(&line, "lane");
    for (index, name) in names.iter().enumerate() {
        assert!(!names[..index].contains(name) && !name.contains(['/', ':', ' ']));
    }
}

fn size(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = (parse_size("SIZE", &text), number_after(&text, "a:"));
    if let Some((&number, &[unit, shift])) = bytes.split_first_chunk() {
        let (number, unit) = (usize::from_le_bytes(number) >> (shift % 64), unit % 5);
        let text = format!(
            "{number}{}",
            ["", "k", "MB", " GiB", "t"][usize::from(unit)]
        );
        let exact = number.checked_mul(1 << (10 * unit));
        assert_eq!(parse_size("SIZE", &text).ok(), exact, "{text}");
        assert_eq!(number_after(&format!("a: {number} kB"), "a:"), Some(number));
    }
}
