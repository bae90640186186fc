//! The parsers of what peers send: they read what was written, and survive anything else.

use pinion::ucx::wire::{address, am, frames, key};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn config() -> ProptestConfig {
    ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..most)
}

/// A first-version address: for each device, its address and those of its transports.
fn worker_address() -> impl Strategy<Value = Vec<u8>> {
    vec((bytes(31), vec(bytes(63), 1..4)), 1..6).prop_map(|devices| {
        let mut address = vec![0x20, 1, 2, 3, 4, 5, 6, 7, 8];
        let last = |index: usize, count: usize| if index + 1 == count { 0x80 } else { 0 };
        for (index, (device, transports)) in devices.iter().enumerate() {
            address.extend([index as u8, device.len() as u8 | last(index, devices.len())]);
            address.extend(device);
            for (index, transport) in transports.iter().enumerate() {
                address.extend([1; 18]);
                address.push(transport.len() as u8 | last(index, transports.len()));
                address.extend(transport);
            }
        }
        address
    })
}

fn packed_key() -> impl Strategy<Value = Vec<u8>> {
    vec(bytes(255), 0..5).prop_map(|parts| {
        let mut packed = ((1u64 << parts.len()) - 1).to_le_bytes().to_vec();
        packed.push(0);
        for part in parts {
            packed.push(part.len() as u8);
            packed.extend(part);
        }
        packed
    })
}

#[test]
fn the_key_hash_is_that_of_libstdcxx() {
    assert_eq!(key::hash(b""), 0x553e_9390_1e46_2a6e);
    assert_eq!(key::hash(b"abc"), 0x32d8_2bf8_ed3d_ba39);
    let key = key::RemoteKey {
        packed: &[0xaa, 0xbb, 0xcc],
        base: 0x1000,
        size: 4096,
    }
    .encode();
    assert_eq!(key[..8], 0xc065_0512_83e4_bd5f_u64.to_le_bytes());
    // The checksum is right, but UCX would read past these three bytes.
    assert!(key::RemoteKey::decode(&key).is_err());
}

#[test]
fn message_headers_have_the_layout_of_ucxx() {
    assert_eq!(am::Header::default().encode().unwrap(), am::PLAIN);
    let header = am::Header {
        device: true,
        callback: Some((b"me", 9)),
        strict: true,
        user: b"xy",
    };
    let bytes = header.encode().unwrap();
    assert_eq!(
        [
            bytes[0], bytes[4], bytes[5], bytes[69], bytes[77], bytes[78]
        ],
        [1, 1, b'm', 9, 1, 2]
    );
    assert_eq!(bytes[86..], *b"xy");
    for length in 0..bytes.len() {
        // UCXX also takes a header that stops before the policy, or before the length.
        assert_eq!(
            am::Header::decode(&bytes[..length]).is_ok(),
            length == 77 || length == 78,
            "{length}"
        );
    }
}

#[test]
fn frames_past_the_limits_are_refused() {
    let frame = |size| frames::Frame {
        size,
        device: false,
    };
    let header = frames::encode(&[frame(usize::MAX), frame(2)])
        .next()
        .unwrap();
    let refusal = frames::Announced::default()
        .add(&header, 1 << 30)
        .unwrap_err();
    assert!(refusal.to_string().contains("maxMessageBytes"));

    let endless = frames::encode(&[frame(0); 101]).next().unwrap();
    let mut announced = frames::Announced::default();
    while announced.add(&endless, 0).is_ok() {}
    assert_eq!(announced.frames.len(), frames::MAX_FRAMES / 100 * 100);
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_bytes_make_a_parser_panic(bytes in bytes(300), header in vec(0u8..2, frames::HEADER_BYTES)) {
        let _ = (address::check(&bytes), am::Header::decode(&bytes));
        prop_assert!(key::RemoteKey::decode(&bytes).is_err());
        prop_assert!(frames::Announced::default().add(&bytes, usize::MAX).is_err());
        let mut announced = frames::Announced::default();
        let _ = announced.add(&header, 1000);
        prop_assert!(announced.past(1000).is_some() || announced.frames.iter().map(|frame| frame.size).sum::<usize>() <= 1000);
    }

    #[test]
    fn an_address_passes_and_no_start_of_it_does(address in worker_address(), cut: prop::sample::Index, junk: u8) {
        prop_assert!(address::check(&address).is_ok());
        let cut = cut.index(address.len());
        prop_assert!(address::check(&address[..cut]).is_err());
        let mut corrupt = address;
        corrupt[cut] = junk;
        let _ = address::check(&corrupt);
    }

    #[test]
    fn a_key_comes_back_unless_a_byte_changes(
        packed in packed_key(), base in 1..1u64 << 48, size in 0..1u64 << 48, at: prop::sample::Index, flip in 1u8..,
    ) {
        let key = key::RemoteKey { packed: &packed, base, size };
        let mut bytes = key.encode();
        prop_assert_eq!(key::RemoteKey::decode(&bytes).unwrap(), key);
        let at = at.index(bytes.len());
        prop_assert!(key::RemoteKey::decode(&bytes[..at]).is_err());
        bytes[at] ^= flip;
        prop_assert!(key::RemoteKey::decode(&bytes).is_err());
        let cut = key::RemoteKey { packed: &packed[..at % packed.len()], ..key }.encode();
        prop_assert!(key::RemoteKey::decode(&cut).is_err());
    }

    #[test]
    fn a_message_header_comes_back(
        device: bool, strict: bool, user in bytes(am::MAX_USER_HEADER),
        callback in proptest::option::of((vec(1u8.., 0..64), any::<u64>())),
    ) {
        let callback = callback.as_ref().map(|(owner, id)| (owner.as_slice(), *id));
        let header = am::Header { device, callback, strict, user: &user };
        let bytes = header.encode().unwrap();
        prop_assert_eq!(am::Header::decode(&bytes).unwrap(), header);
    }

    #[test]
    fn frames_come_back(sent in vec((0..1usize << 40, any::<bool>()), 0..320)) {
        let sent: Vec<_> = sent.into_iter().map(|(size, device)| frames::Frame { size, device }).collect();
        let mut announced = frames::Announced::default();
        let more: Vec<_> = frames::encode(&sent).map(|header| announced.add(&header, usize::MAX).unwrap()).collect();
        prop_assert_eq!(more.len(), sent.len().div_ceil(100).max(1));
        prop_assert_eq!(more.iter().position(|more| !more), Some(more.len() - 1));
        prop_assert_eq!(announced.frames, sent);
    }
}
