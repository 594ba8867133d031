//! Request paths, and the patterns that routes match them with.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Refusal, Text, digest::Hasher};

/// A path as decoded segments. One that a provider might read differently than a route does is refused.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    segments: Vec<Text>,
}

impl Path {
    pub fn parse(raw: &str) -> Result<Self, Refusal> {
        let refuse = |why| Refusal::Invalid(format!("the path {why}; nothing was sent"));
        let decode = |raw: &str| {
            let segment = percent_encoding::percent_decode_str(raw).decode_utf8();
            let segment = segment.map_err(|_| refuse("is not UTF-8"))?;
            // Some servers decode slashes, or drop what follows a semicolon, before they resolve dots.
            let mut steps = segment.split(['/', '\\']).map(|step| step.split(';').next().unwrap_or_default());
            if raw.is_empty() || steps.any(|step| matches!(step, "." | "..")) || segment.contains(char::is_control) {
                return Err(refuse("has an empty, dot or unprintable segment; check the base URL for a stray slash"));
            }
            Ok(Text::from(segment))
        };
        let rest = raw.strip_prefix('/').unwrap_or(raw);
        let segments = if rest.is_empty() { Ok(Vec::new()) } else { rest.split('/').map(decode).collect() };
        Ok(Self { segments: segments? })
    }

    pub(crate) fn hash(&self, hasher: Hasher) -> Hasher {
        self.segments.iter().fold(hasher.number(self.segments.len() as i64), Hasher::field)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Segment {
    Is(Text),
    /// `{name}`, or `{name}:verb`.
    EndsWith(Text),
}

impl Segment {
    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Is(literal) => literal == text,
            Self::EndsWith(suffix) => text.len() > suffix.len() && text.ends_with(suffix.as_str()),
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Is(literal)) => self.matches(literal),
            (Self::EndsWith(short), Self::EndsWith(long)) => long.ends_with(short.as_str()),
            (Self::Is(_), Self::EndsWith(_)) => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pattern {
    segments: Vec<Segment>,
    /// Ends in `{*rest}`, which matches any further segments, or none.
    open: bool,
}

impl Pattern {
    pub const ANY: Self = Self { segments: Vec::new(), open: true };

    pub fn matches(&self, path: &Path) -> bool {
        self.allows_length(path.segments.len())
            && self.segments.iter().zip(&path.segments).all(|(segment, text)| segment.matches(text))
    }

    /// The pattern that matches just the paths which both match, if there are any.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let (short, long) = if self.segments.len() <= other.segments.len() { (self, other) } else { (other, self) };
        if !short.allows_length(long.segments.len()) {
            return None;
        }
        let narrower = |(index, b): (usize, &Segment)| match short.segments.get(index) {
            Some(a) if !a.covers(b) => b.covers(a).then(|| a.clone()),
            _ => Some(b.clone()),
        };
        let segments = long.segments.iter().enumerate().map(narrower).collect::<Option<_>>()?;
        Some(Self { segments, open: self.open && other.open })
    }

    fn allows_length(&self, length: usize) -> bool {
        length == self.segments.len() || (self.open && length > self.segments.len())
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a path pattern; write it like \"/v1/jobs/{{id}}\" or \"/{{*rest}}\"");
        let path = text.starts_with('/').then(|| Path::parse(text).ok()).flatten().ok_or_else(invalid)?;
        let mut pattern = Self { segments: Vec::new(), open: false };
        for text in path.segments {
            match text.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
                _ if pattern.open => return Err(invalid()),
                Some((name, "")) if name.starts_with('*') => pattern.open = true,
                Some((name, suffix)) if !name.starts_with('*') && !suffix.contains(['{', '}']) => {
                    pattern.segments.push(Segment::EndsWith(suffix.into()));
                }
                None if !text.contains(['{', '}', '*', '?']) => pattern.segments.push(Segment::Is(text)),
                _ => return Err(invalid()),
            }
        }
        Ok(pattern)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for segment in &self.segments {
            match segment {
                Segment::Is(literal) => write!(f, "/{literal}")?,
                Segment::EndsWith(suffix) => write!(f, "/{{…}}{suffix}")?,
            }
        }
        match (self.open, self.segments.is_empty()) {
            (true, _) => f.write_str("/{*rest}"),
            (false, true) => f.write_str("/"),
            (false, false) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_path_that_could_slip_past_a_route_is_refused() {
        for path in ["/a//b", "/a/", "/a/../b", "/a/./b", "/a/%2e%2E/b", "/a/x%2F..%2Fb", "/a/..;/b", "/a%00", "/%ff"] {
            assert!(Path::parse(path).is_err(), "{path}");
        }
    }

    #[test]
    fn patterns_match_decoded_segments() {
        let cases = [
            ("/v1/chat", "/v1/ch%61t", true),
            ("/v1/{id}", "/v1/a", true),
            ("/v1/{id}", "/v1/a/b", false),
            ("/v1/{model}:run", "/v1/m:run", true),
            ("/v1/{model}:run", "/v1/m:count", false),
            ("/v1/{*rest}", "/v1/a/b", true),
            ("/{*rest}", "/", true),
        ];
        for (text, path, matches) in cases {
            assert_eq!(pattern(text).matches(&Path::parse(path).unwrap()), matches, "{text} on {path}");
        }
    }

    #[test]
    fn an_intersection_takes_the_narrower_of_each_segment() {
        assert_eq!(pattern("/a/{x}").intersect(&pattern("/{y}/b")), Some(pattern("/a/b")));
        assert_eq!(pattern("/a/{*rest}").intersect(&pattern("/{y}/{z}:run")), Some(pattern("/a/{z}:run")));
        assert_eq!(pattern("/a/{*rest}").intersect(&pattern("/a")), Some(pattern("/a")));
        assert_eq!(pattern("/a").intersect(&pattern("/a/b")), None);
        assert_eq!(pattern("/{x}:run").intersect(&pattern("/{x}:count")), None);
    }
}
