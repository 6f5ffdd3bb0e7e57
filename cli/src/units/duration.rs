//! A length of time as people type it.

use std::time::Duration;

use humantime::DurationError;

const LONGEST: Duration = Duration::from_secs(365 * 86400);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// `90s`, `10m`, `1.5h` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    // To humantime, a capital M is a month.
    match humantime::parse_duration(&text.to_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) | Err(DurationError::NumberOverflow) => Err("the longest duration is 365d".to_owned()),
        Err(DurationError::UnknownUnit { unit, .. }) if !unit.is_empty() => {
            Err(format!("'{unit}' is not a unit; use s, m, h or d"))
        }
        Err(_) if text.parse::<f64>().is_ok() => Err(format!("a duration needs a unit, such as {text}s or {text}m")),
        Err(_) => Err("expected a duration such as 90s, 10m or 2h".to_owned()),
    }
}

/// The time between two readings: a number of seconds, or a duration.
pub fn parse_interval(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match seconds.or_else(|| parse_duration(text).ok()) {
        Some(interval) if (SHORTEST_INTERVAL..=LONGEST).contains(&interval) => Ok(interval),
        _ => Err("expected a number of seconds, from 0.01 to a year".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_understood() {
        for text in ["5400s", "90m", "1.5h", "1h30m", " 1 H 30 min ", "90 minutes", "5400000ms"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn a_bare_number_is_seconds_only_in_an_interval() {
        assert!(parse_duration("10").unwrap_err().contains("10s or 10m"));
        assert_eq!(parse_interval("0.5"), Ok(Duration::from_millis(500)));
        assert_eq!(parse_interval("2m"), Ok(Duration::from_secs(120)));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "s", "-1s", "1.2.3s", "5x", "nan", "inf", "1e9s", "400d", "1é", &"9".repeat(400)] {
            assert!(parse_duration(text).is_err() && parse_interval(text).is_err(), "{text}");
        }
        assert!(parse_interval("0").is_err());
    }
}
