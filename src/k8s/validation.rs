//! Kubernetes' rules for the keys and values of labels and annotations.

use std::borrow::Cow;

use super::object::Digest;

/// Kubernetes' limit on all of an object's annotations together.
pub const ANNOTATION_BYTES: usize = 256 * 1024;
const LONGEST_NAME: usize = 63;
const LONGEST_PREFIX: usize = 253;
const PUNCTUATION: [char; 3] = ['-', '_', '.'];

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || PUNCTUATION.contains(&c)
}

pub fn is_label_value(value: &str) -> bool {
    value.len() <= LONGEST_NAME && value.chars().all(is_name_char) && value.trim_matches(PUNCTUATION) == value
}

pub fn is_dns_subdomain(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    name.len() <= LONGEST_PREFIX && name.split('.').all(is_part)
}

pub fn is_dns_label(name: &str) -> bool {
    name.len() <= LONGEST_NAME && !name.contains('.') && is_dns_subdomain(name)
}

pub fn check_key(key: &str) -> Result<(), String> {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    if !prefix.is_none_or(is_dns_subdomain) {
        Err(format!("{key:?} is not a valid key: the part before \"/\" must be a lowercase DNS name"))
    } else if name.is_empty() || !is_label_value(name) {
        Err(format!(
            "{key:?} is not a valid key: its name must be 1 to 63 letters, digits, \"-\", \"_\" or \".\", \
             and begin and end with a letter or digit"
        ))
    } else {
        Ok(())
    }
}

/// Returns whether the key's prefix is this domain or one of its subdomains.
pub fn is_under(key: &str, domain: &str) -> bool {
    let above = key.split_once('/').and_then(|(prefix, _)| prefix.strip_suffix(domain));
    above.is_some_and(|above| above.is_empty() || above.ends_with('.'))
}

/// Turns any text into the nearest valid label value. Returns `None` if nothing of the text would be left.
pub fn to_label_value(text: Cow<'_, str>) -> Option<Cow<'_, str>> {
    if is_label_value(&text) {
        return Some(text);
    }
    let replaced: String = text.chars().map(|c| if is_name_char(c) { c } else { '_' }).collect();
    let trimmed = replaced.trim_matches(PUNCTUATION);
    if trimmed.len() <= LONGEST_NAME {
        return (!trimmed.is_empty()).then(|| trimmed.to_owned().into());
    }
    // The hash keeps two long values distinct even if they begin alike.
    let suffix = format!("-{}", Digest::of(&text));
    Some(format!("{}{suffix}", trimmed[..LONGEST_NAME - suffix.len()].trim_end_matches(PUNCTUATION)).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn made_valid(text: &str) -> Option<String> {
        to_label_value(text.into()).map(Cow::into_owned)
    }

    #[test]
    fn label_values_are_made_valid() {
        assert_eq!(made_valid("Team A/B").as_deref(), Some("Team_A_B"));
        assert_eq!(made_valid(" -zürich.\n").as_deref(), Some("z_rich"));
        assert_eq!(made_valid("").as_deref(), Some(""));
        assert_eq!(made_valid("東京"), None);
    }

    #[test]
    fn long_values_that_begin_alike_stay_apart() {
        let [one, other] = ["1", "2"].map(|end| made_valid(&("a".repeat(70) + end)).unwrap());
        assert_ne!(one, other);
        assert_eq!(one.len(), 63);
        assert!(is_label_value(&one));
    }

    #[test]
    fn keys_follow_kubernetes_rules() {
        for key in ["team", "example.com/a_b.C", &"a".repeat(63)] {
            assert_eq!(check_key(key), Ok(()));
        }
        for key in ["", "a b", "/a", "a/", "a/b/c", "Example.com/a", "a..b/c", "-a", &"a".repeat(64)] {
            assert!(check_key(key).is_err(), "{key}");
        }
    }
}
