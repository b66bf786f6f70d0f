//! Reads and rewrites the references of images.

use crate::terminal::excerpt;

const DOCKER_HUB: &str = "docker.io";

/// Adds what a container runtime assumes, so that `nginx` becomes `docker.io/library/nginx`.
pub fn qualified(image: &str) -> String {
    let (registry, rest) = match image.split_once('/') {
        Some(("index.docker.io", rest)) => (DOCKER_HUB, rest),
        Some((first, rest)) if is_registry(first) => (first, rest),
        _ => (DOCKER_HUB, image),
    };
    let library = if registry == DOCKER_HUB && !rest.contains('/') { "library/" } else { "" };
    format!("{registry}/{library}{rest}")
}

fn is_registry(first_segment: &str) -> bool {
    first_segment.contains(['.', ':']) || first_segment == "localhost"
}

/// Returns what follows `prefix` in a qualified image, if the prefix ends with a whole path segment.
pub fn after<'a>(image: &'a str, prefix: &str) -> Option<&'a str> {
    if prefix == "*" {
        return image.find('/').map(|slash| &image[slash..]);
    }
    // After a registry alone, a colon starts a port and not a tag.
    let ends: &[char] = if prefix.contains('/') { &['/', ':', '@'] } else { &['/'] };
    image.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with(ends))
}

/// Checks that the text is a registry, followed by any number of path segments.
pub fn check_prefix(prefix: &str) -> Result<(), String> {
    let (registry, path) = prefix.split_once('/').map_or((prefix, None), |(registry, path)| (registry, Some(path)));
    let is_made_of = |part: &str, punctuation: &str| {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        part.starts_with(is_plain)
            && part.ends_with(is_plain)
            && part.chars().all(|c| is_plain(c) || punctuation.contains(c))
    };
    let has_valid_path = path.is_none_or(|path| path.split('/').all(|segment| is_made_of(segment, "-._")));
    match is_registry(registry) && is_made_of(registry, "-.:") && has_valid_path && prefix.len() <= 200 {
        true => Ok(()),
        false => Err(format!(
            "{:?} is not a registry with an optional path, such as docker.io/library",
            excerpt(prefix, 100)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_matches_whole_segments_of_the_qualified_name() {
        for (image, prefix, rest) in [
            ("nginx", "docker.io", Some("/library/nginx")),
            ("nginx:1@sha256:ab", "docker.io/library/nginx", Some(":1@sha256:ab")),
            ("index.docker.io/nginx:1", "docker.io/library", Some("/nginx:1")),
            ("team/app", "docker.io/team", Some("/app")),
            ("teams/app", "docker.io/team", None),
            ("docker.io.example.com/app", "docker.io", None),
            ("localhost/app", "docker.io", None),
            ("example.com:5000/app", "example.com", None),
            ("example.com:5000/app", "*", Some("/app")),
        ] {
            assert_eq!(after(&qualified(image), prefix), rest, "{image} under {prefix}");
        }
    }

    #[test]
    fn a_prefix_starts_with_a_registry_and_has_no_tag() {
        assert!(["docker.io", "localhost:5000/a_b/c"].iter().all(|prefix| check_prefix(prefix).is_ok()));
        for prefix in
            ["", "nginx", "https://example.com", "example.com/", "example.com/App", "example.com/a:1", "a.b/c d"]
        {
            assert!(check_prefix(prefix).is_err(), "{prefix}");
        }
    }
}
