//! Cuts the body of a list into its items while it arrives, so that the size of a page does not matter for memory.

use kube::api::ListMeta;
use serde::{Deserialize, de::Error as _};
use serde_json::{Deserializer, Error, value::RawValue};

/// serde_json reads each value. This only steps over the punctuation of the outer object and of its `items`.
#[derive(Default)]
pub struct ListBody {
    /// The bytes that have arrived, and are not a whole value yet.
    pub unread: Vec<u8>,
    place: Place,
    metadata: ListMeta,
    has_items: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    AmongMembers,
    AmongItems,
    End,
}

impl ListBody {
    /// Passes the JSON of each whole item in `unread` to `take`, and removes it.
    pub fn read_items(&mut self, take: &mut impl FnMut(&str) -> Result<(), Error>) -> Result<(), Error> {
        let mut rest = &self.unread[..];
        loop {
            (self.place, rest) = match (self.place, skip(rest, b',')) {
                (_, []) => break,
                (Place::Start, [b'{', after @ ..]) | (Place::AmongItems, [b']', after @ ..]) => {
                    (Place::AmongMembers, after)
                }
                (Place::AmongMembers, [b'}', after @ ..]) => (Place::End, after),
                (Place::AmongMembers, member) => {
                    let Some((name, after)) = value::<String>(member) else { break };
                    self.has_items |= name == "items";
                    if let ("items", [b'[', after @ ..]) = (&*name, skip(after, b':')) {
                        (Place::AmongItems, after)
                    } else {
                        let Some((json, after)) = value::<&RawValue>(skip(after, b':')) else { break };
                        if name == "metadata" {
                            self.metadata = serde_json::from_str(json.get())?;
                        }
                        (Place::AmongMembers, after)
                    }
                }
                (Place::AmongItems, item) => {
                    let Some((item, after)) = value::<&RawValue>(item) else { break };
                    take(item.get())?;
                    (Place::AmongItems, after)
                }
                (Place::Start | Place::End, _) => return Err(Error::custom("the answer is not a list")),
            };
        }
        self.unread.drain(..self.unread.len() - rest.len());
        Ok(())
    }

    /// Fails if the body was cut short, because the items that are missing would look deleted.
    pub fn finish(self) -> Result<ListMeta, Error> {
        (self.place == Place::End && self.has_items)
            .then_some(self.metadata)
            .ok_or_else(|| Error::custom("the answer was cut short, or is not a list"))
    }
}

fn skip(bytes: &[u8], separator: u8) -> &[u8] {
    let bytes = bytes.trim_ascii_start();
    bytes.strip_prefix(&[separator]).unwrap_or(bytes).trim_ascii_start()
}

/// Returns the first value and the bytes after it, if there are any, since a number could go on. Invalid JSON counts as
/// incomplete, because serde_json does not always tell the two apart.
fn value<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<(T, &'a [u8])> {
    let mut values = Deserializer::from_slice(bytes).into_iter();
    Some((values.next()?.ok()?, &bytes[values.byte_offset()..])).filter(|(_, after)| !after.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the items and the continue token of a body that arrives in pieces of this size.
    fn read(text: &[u8], piece: usize) -> Result<(Vec<String>, Option<String>), Error> {
        let (mut body, mut items) = (ListBody::default(), Vec::new());
        for piece in text.chunks(piece) {
            body.unread.extend(piece);
            body.read_items(&mut |item| {
                items.push(item.into());
                Ok(())
            })?;
        }
        Ok((items, body.finish()?.continue_))
    }

    const ITEMS: [&str; 2] = [r#"{"a":"],}\"é\u00e9\ud83d\ude00","items":[-1.5e+3,true,null]}"#, "{\n}"];

    #[test]
    fn the_items_are_the_same_wherever_the_pieces_end() {
        let ([one, two], metadata) = (ITEMS, r#""metadata":{"continue":"next"}"#);
        for text in [
            format!(r#"{{"kind":"PodList",{metadata},"items":[{one},{two}]}}"#),
            format!(" {{\n \"items\" : [ {one} ,\n {two} ] , \"count\": 12, {metadata} }}\n"),
        ] {
            for piece in 1..=text.len() {
                let (items, token) = read(text.as_bytes(), piece).unwrap();
                assert_eq!((items, token.as_deref()), (ITEMS.map(String::from).into(), Some("next")), "{piece}");
            }
        }
        assert_eq!(read(br#"{"items":null,"metadata":{}}"#, 3).unwrap(), (vec![], None));
    }

    #[test]
    fn a_body_that_is_cut_short_or_is_no_list_fails() {
        let text = format!(r#"{{"metadata":{{}},"items":[{}]}}"#, ITEMS.join(","));
        (0..text.len()).for_each(|end| assert!(read(&text.as_bytes()[..end], 7).is_err(), "{end}"));
        for text in ["<html>", "{}", r#"{"items":[{]}"#, r#"{"items":[]}{}"#] {
            assert!(read(text.as_bytes(), 100).is_err(), "{text}");
        }
    }
}
