//! Parses an LLDP frame (IEEE 802.1AB). It is a sequence of fields, each with a 7-bit type, a 9-bit length and a
//! value.

use std::{net::IpAddr, time::Duration};

use serde::Serialize;

const END: u8 = 0;
const CHASSIS_ID: u8 = 1;
const PORT_ID: u8 = 2;
const TIME_TO_LIVE: u8 = 3;
const SYSTEM_NAME: u8 = 5;
const SYSTEM_DESCRIPTION: u8 = 6;
/// The subtype of an id that is a MAC address. The next subtype is that of a network address.
const CHASSIS_MAC: u8 = 4;
const PORT_MAC: u8 = 3;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Neighbour {
    pub chassis_id: String,
    pub port_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

/// What one LLDP frame says about its sender.
#[derive(Debug, PartialEq)]
pub struct Announcement {
    pub neighbour: Neighbour,
    /// How long the information is valid. Zero means that the sender is shutting the port down.
    pub time_to_live: Duration,
}

impl Announcement {
    /// Parses the bytes after the Ethernet header. Returns `None` unless the whole frame is well formed.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let fields = fields(frame)?;
        let [(CHASSIS_ID, chassis), (PORT_ID, port), (TIME_TO_LIVE, seconds), optional @ ..] = &fields[..] else {
            return None;
        };
        let optional = |wanted| {
            let (_, value) = optional.iter().find(|(kind, _)| *kind == wanted)?;
            Some(text(value)).filter(|text| !text.is_empty())
        };
        let neighbour = Neighbour {
            chassis_id: id(chassis, CHASSIS_MAC)?,
            port_id: id(port, PORT_MAC)?,
            hostname: optional(SYSTEM_NAME),
            description: optional(SYSTEM_DESCRIPTION),
        };
        Some(Self { neighbour, time_to_live: Duration::from_secs(u16::from_be_bytes(*seconds.first_chunk()?).into()) })
    }
}

fn fields(mut frame: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    let mut fields = Vec::new();
    while let [high, low, rest @ ..] = frame
        && high >> 1 != END
    {
        let (value, rest) = rest.split_at_checked(u16::from_be_bytes([high & 1, *low]).into())?;
        fields.push((high >> 1, value));
        frame = rest;
    }
    Some(fields)
}

/// Formats a chassis id or a port id. `mac` is the subtype of a MAC address in this kind of field.
fn id(field: &[u8], mac: u8) -> Option<String> {
    let (&subtype, value) = field.split_first().filter(|(_, value)| !value.is_empty())?;
    let hex = || Vec::from_iter(value.iter().map(|byte| format!("{byte:02x}"))).join(":");
    let is_legible = |text: &String| !text.is_empty() && !text.contains(|c: char| c.is_control() || c == '\u{fffd}');
    Some(match subtype {
        _ if subtype == mac => hex(),
        _ if subtype == mac + 1 => address(value).map_or_else(hex, |address| address.to_string()),
        _ => Some(text(value)).filter(is_legible).unwrap_or_else(hex),
    })
}

/// Parses a network address, whose first byte is IANA's number for the address family.
fn address(value: &[u8]) -> Option<IpAddr> {
    match value {
        [1, octets @ ..] => <[u8; 4]>::try_from(octets).ok().map(IpAddr::from),
        [2, octets @ ..] => <[u8; 16]>::try_from(octets).ok().map(IpAddr::from),
        _ => None,
    }
}

/// Decodes a text field. NULs are trimmed too, because some switches send C strings.
fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_matches(|c: char| c.is_whitespace() || c == '\0').into()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::testing::{
        check,
        fuzz::{damaged, fuzz},
    };

    fn field(kind: u8, value: &[u8]) -> Vec<u8> {
        [&(u16::from(kind) << 9 | value.len() as u16).to_be_bytes(), value].concat()
    }

    fn mandatory_fields() -> Vec<u8> {
        [field(CHASSIS_ID, b"\x04\x02\0\0\xab\xcd\xef"), field(PORT_ID, b"\x05Ethernet1/7"), field(3, &[0, 120])]
            .concat()
    }

    #[test]
    fn a_frame_gives_its_senders_names() {
        let frame = [
            mandatory_fields(),
            field(127, b"\0\x80\xc2\x01"),
            field(5, b"tor-7\0"),
            field(6, b"Z\xfcrich\n"),
            vec![0; 9],
        ];
        let neighbour = Neighbour {
            chassis_id: "02:00:00:ab:cd:ef".into(),
            port_id: "Ethernet1/7".into(),
            hostname: Some("tor-7".into()),
            description: Some("Z\u{fffd}rich".into()),
        };
        let time_to_live = Duration::from_secs(120);
        assert_eq!(Announcement::parse(&frame.concat()), Some(Announcement { neighbour, time_to_live }));
    }

    #[test]
    fn ids_are_spelled_by_their_subtype() {
        assert_eq!(id(b"\x03abcdef", PORT_MAC).unwrap(), "61:62:63:64:65:66");
        assert_eq!(id(b"\x03abcdef", CHASSIS_MAC).unwrap(), "abcdef");
        assert_eq!(id(&[5, 1, 192, 0, 2, 1], CHASSIS_MAC).unwrap(), "192.0.2.1");
        assert_eq!(id(&[[4, 2].as_slice(), &1u128.to_be_bytes()].concat(), PORT_MAC).unwrap(), "::1");
        assert_eq!(id(&[7, 1, 0xff], PORT_MAC).unwrap(), "01:ff");
        assert_eq!(id(&[7], PORT_MAC), None);
    }

    #[test]
    fn a_frame_without_its_mandatory_fields_or_cut_short_is_dropped() {
        let whole = [mandatory_fields(), field(SYSTEM_NAME, b"tor-7")].concat();
        assert!(Announcement::parse(&whole).is_some());
        assert_eq!(Announcement::parse(&whole[..whole.len() - 1]), None);
        assert_eq!(Announcement::parse(&whole[9..]), None);
    }

    #[test]
    fn the_name_is_found_among_any_other_fields() {
        let others = || vec((7u8..=127, vec(any::<u8>(), 0..=511)), 0..4);
        check(256, (others(), "[a-zé]([ -~]{0,253}[a-z])?", others()), |(before, name, after), _| {
            let named = [before, vec![(SYSTEM_NAME, name.clone().into_bytes())], after].concat();
            let frame =
                [mandatory_fields(), named.iter().flat_map(|(kind, value)| field(*kind, value)).collect()].concat();
            prop_assert_eq!(Announcement::parse(&frame).and_then(|it| it.neighbour.hostname), Some(name));
            Ok(())
        });
    }

    #[test]
    fn no_fuzzed_frame_crashes_the_parser_or_gives_a_long_fact() {
        let names = [field(SYSTEM_NAME, b"tor-7"), field(SYSTEM_DESCRIPTION, &[0xff; 300]), vec![0; 2]].concat();
        let addresses = [field(CHASSIS_ID, &[5, 1, 192, 0, 2, 1]), field(PORT_ID, &[7, 1, 0xff]), field(3, &[0, 0])];
        let examples = [[mandatory_fields(), names].concat(), addresses.concat()];
        fuzz(
            10_000,
            |rng| damaged(rng, &examples),
            |frame, reach| {
                let parsed = Announcement::parse(frame);
                reach.note("accepted", parsed.is_some());
                reach.note("dropped", parsed.is_none());
                let Some(Announcement { neighbour: it, .. }) = parsed else { return };
                let facts = [Some(it.chassis_id), Some(it.port_id), it.hostname, it.description];
                assert!(facts.iter().flatten().all(|fact| (1..=3 * 511).contains(&fact.len())));
            },
        );
    }
}
