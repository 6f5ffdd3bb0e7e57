//! A length of time as people type it.

use std::time::Duration;

const UNITS: [(&[&str], f64); 5] = [
    (&["ms"], 1e-3),
    (&["s", "sec", "secs", "second", "seconds"], 1.0),
    (&["m", "min", "mins", "minute", "minutes"], 60.0),
    (&["h", "hr", "hrs", "hour", "hours"], 3600.0),
    (&["d", "day", "days"], 86400.0),
];
const LONGEST_S: f64 = 365.0 * 86400.0;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// `90s`, `10m`, `1.5h` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut rest = text.trim();
    let mut seconds = 0.0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let value: f64 = number.parse().map_err(|_| "expected a duration such as 90s, 10m or 2h".to_owned())?;
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = unit.trim().to_ascii_lowercase();
        seconds += match UNITS.iter().find(|(names, _)| names.contains(&unit.as_str())) {
            Some((_, scale)) => value * scale,
            None if !unit.is_empty() => return Err(format!("'{unit}' is not a unit; use s, m, h or d")),
            None if value == 0.0 => 0.0,
            None => return Err(format!("a duration needs a unit, such as {number}s or {number}m")),
        };
        if seconds > LONGEST_S {
            return Err("the longest duration is 365d".to_owned());
        }
        if after.is_empty() {
            return Ok(Duration::from_secs_f64(seconds));
        }
        rest = after;
    }
}

/// The time between two readings: a number of seconds, or a duration.
pub fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = parse_duration(text).or_else(|_| parse_duration(&format!("{text}s")));
    match interval {
        Ok(interval) if interval >= SHORTEST_INTERVAL => Ok(interval),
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
