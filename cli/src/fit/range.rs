//! The value of `--range`.

use std::str::FromStr;

/// What a program may keep in a signed 32-bit integer.
const HIGHEST: u64 = i32::MAX as u64;

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub low: u64,
    pub high: u64,
}

impl Range {
    /// Whether the user gave it an upper end.
    pub fn is_bounded(self) -> bool {
        self.high != HIGHEST
    }
}

impl Default for Range {
    fn default() -> Self {
        Self { low: 1, high: HIGHEST }
    }
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let advice = || "expected whole numbers, as in 1..256, 8.. or ..64".to_owned();
        let with_hyphen = || text.split_once('-').filter(|(low, _)| !low.trim().is_empty());
        let ends = ["..=", "...", "..", ":"].iter().find_map(|between| text.split_once(between)).or_else(with_hyphen);
        let (low, high) = ends.ok_or_else(advice)?;
        let end = |text: &str, default| match text.trim().replace('_', "").as_str() {
            "" => Ok(default),
            digits => digits.parse::<u64>().map_err(|_| advice()),
        };
        match (end(low, 1)?, end(high, HIGHEST)?) {
            (low, high) if low.max(high) > HIGHEST => Err(format!("the highest value is {HIGHEST}")),
            (low, high) if low > high => Err(format!("the lower end comes first, as in {high}..{low}")),
            (low, high) => Ok(Self { low, high }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_work_and_nonsense_is_refused() {
        for text in ["1..64", "..64", "1..=64", "1-64", " 1 .. 64 ", "1:64", "1...64"] {
            assert_eq!(text.parse(), Ok(Range { low: 1, high: 64 }), "{text}");
        }
        assert_eq!("8..".parse(), Ok(Range { low: 8, high: HIGHEST }));
        for text in ["", "8", "-4", "9..2", "-1..4", "1.5..4", "a..b", "1..2..3", "1..9999999999"] {
            assert!(text.parse::<Range>().is_err(), "{text}");
        }
    }
}
