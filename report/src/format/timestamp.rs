//! A moment, saved as in RFC 3339.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The last second of the year 9999, since a year has four digits.
const LATEST: Duration = Duration::from_secs(253_402_300_799);

/// The time since the start of 1970 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline, description = "", extend("format" = "date-time")))]
pub struct Timestamp(#[cfg_attr(test, schemars(with = "String"))] Duration);

impl Timestamp {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn since_1970(self) -> Duration {
        self.0
    }

    /// Negative if `other` is later.
    pub fn seconds_since(self, other: Self) -> f64 {
        let apart = self.0.abs_diff(other.0).as_secs_f64();
        if self < other { -apart } else { apart }
    }

    pub fn to_millisecond(self) -> Self {
        Self(Duration::new(self.0.as_secs(), self.0.subsec_millis() * 1_000_000))
    }

    /// Such as `2026-03-01 14:05 UTC`.
    pub fn day_and_minute(self) -> String {
        let text = self.to_string();
        format!("{} {} UTC", &text[..10], &text[11..16])
    }
}

impl From<SystemTime> for Timestamp {
    /// A clock that is set outside the years 1970 to 9999 gives the nearest time inside them.
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().min(LATEST))
    }
}

/// In UTC, with as few decimals as it needs.
impl fmt::Display for Timestamp {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let text = humantime::format_rfc3339_nanos(SystemTime::UNIX_EPOCH + self.0).to_string();
        write!(formatter, "{}Z", text.trim_end_matches(['0', 'Z']).trim_end_matches('.'))
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = split_offset(text).and_then(|(clock, ahead_s)| {
            let (clock, offset) =
                (humantime::parse_rfc3339_weak(clock).ok()?, Duration::from_secs(ahead_s.unsigned_abs()));
            if ahead_s < 0 { clock.checked_add(offset) } else { clock.checked_sub(offset) }
        });
        time.map(Self::from).ok_or("expected a time such as 2026-03-01T14:05:00Z, in 1970 or later".to_owned())
    }
}

/// The reading of the clock, and the seconds by which its zone is ahead of UTC. humantime knows no zones.
fn split_offset(text: &str) -> Option<(&str, i64)> {
    if let Some(clock) = text.strip_suffix(['Z', 'z']) {
        return Some((clock, 0));
    }
    let (clock, offset) = text.split_at(text.rfind(['+', '-'])?);
    let digits = offset[1..].replacen(':', "", 1);
    let (hours, minutes) = digits.split_at_checked(2)?;
    let [hours, minutes] = [hours, minutes].map(|number| if number.is_empty() { Ok(0) } else { number.parse::<u8>() });
    let seconds = i64::from(hours.ok()?) * 3600 + i64::from(minutes.ok()?) * 60;
    Some((clock, if offset.starts_with('-') { -seconds } else { seconds }))
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    #[test]
    fn a_saved_time_is_written_again_as_it_was() {
        for text in [
            "1970-01-01T00:00:00Z",
            "2026-03-01T14:05:10Z",
            "2026-03-01T14:05:00.1Z",
            "2028-02-29T23:59:59.00000001Z",
            "9999-12-31T23:59:59Z",
        ] {
            assert_eq!(at(text).to_string(), text);
        }
    }

    #[test]
    fn a_time_that_another_tool_wrote_in_its_own_zone_is_the_same_moment() {
        // From `date -d 2026-03-01T14:05:00Z +%s`.
        let expected = Duration::from_millis(1_772_373_900_500);
        for text in [
            "2026-03-01T14:05:00.5Z",
            "2026-03-01 14:05:00.500000+00:00",
            "2026-03-01T19:35:00.5+05:30",
            "2026-03-01T06:05:00.5-0800",
            "2026-03-02T00:05:00.5+10",
        ] {
            assert_eq!(at(text).since_1970(), expected, "{text}");
        }
    }

    #[test]
    fn what_names_no_moment_is_refused() {
        let texts =
            ["", "Z", "-", "2026-03-01", "2026-03-01T14:05:00", "2026-02-30T14:05:00Z", "2026-03-01T14:05:00+训练"];
        for text in texts {
            assert!(text.parse::<Timestamp>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_difference_has_a_sign_and_a_page_shows_the_minute() {
        let (early, late) = (at("2026-03-01T14:05:00.25Z"), at("2026-03-01T14:06:00Z"));
        assert_eq!([late.seconds_since(early), early.seconds_since(late)], [59.75, -59.75]);
        assert_eq!(early.day_and_minute(), "2026-03-01 14:05 UTC");
    }
}
