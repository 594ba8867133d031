//! Times, as people type them in flags.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

/// Reads a time with its offset, or one without (as UTC, like the times we print).
pub fn exact(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = || Ok(text.parse::<DateTime>()?.to_zoned_datetime(TimeZone::UTC)?.timestamp());
    let time = text.parse().or_else(|_| in_utc());
    time.map_err(|_: jiff::Error| "expected a time such as 2027-01-02T15:04:05Z or 2027-01-02")
}

/// Reads an exact time, or an age.
pub fn past(text: &str) -> Result<Timestamp, &'static str> {
    parse_past(text, Timestamp::now())
}

fn parse_past(text: &str, now: Timestamp) -> Result<Timestamp, &'static str> {
    let ago = || Ok(now.to_zoned_datetime(TimeZone::UTC).checked_sub(text.parse::<Span>()?.abs())?.timestamp());
    exact(text)
        .or_else(|_| ago())
        .map_err(|_: jiff::Error| "expected a time such as 2027-01-02T15:04:05Z or 2027-01-02, or an age such as 2h")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::time;

    #[test]
    fn a_time_is_exact_in_utc_or_an_age() {
        let now = "2027-01-10T12:00:00Z".parse().unwrap();
        let cases = [
            ("2027-01-02T15:04:05+01:00", Some("2027-01-02T14:04:05Z")),
            ("2027-01-02 15:04", Some("2027-01-02T15:04:00Z")),
            ("2027-01-02", Some("2027-01-02T00:00:00Z")),
            ("90m", Some("2027-01-10T10:30:00Z")),
            ("2 days ago", Some("2027-01-08T12:00:00Z")),
            ("2", None),
            ("yesterday", None),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_past(text, now).ok().map(time).as_deref(), expected, "{text}");
        }
    }
}
