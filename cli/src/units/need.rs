//! An amount of a card's memory: a size, or a share of the card.

use std::fmt;
use std::str::FromStr;

use gpualloc_report::text::Size;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Bytes(u64),
    Percent(f64),
}

impl FromStr for Need {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(number) = text.trim().strip_suffix('%') else {
            return text.parse().map(|Size(bytes)| Self::Bytes(bytes));
        };
        match number.trim().parse() {
            Ok(percent) if (0.0..=100.0).contains(&percent) => Ok(Self::Percent(percent)),
            _ => Err("a share of a GPU is from 0% to 100%".to_owned()),
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Bytes(bytes) => Size(bytes).fmt(formatter),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_need_is_a_size_or_a_share() {
        assert_eq!("8G".parse(), Ok(Need::Bytes(8 << 30)));
        assert_eq!(" 12.5 %".parse(), Ok(Need::Percent(12.5)));
        for text in ["101%", "-1%", "nan%", "%", "8000"] {
            assert!(text.parse::<Need>().is_err(), "{text}");
        }
    }
}
