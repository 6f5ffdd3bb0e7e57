//! A number of bytes. Every unit is binary, as GPU memory is sold.

use std::fmt;
use std::str::FromStr;

const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let value: f64 = number.parse().map_err(|_| "expected a size such as 8GiB or 512MiB".to_owned())?;
        let unit = unit.trim_start();
        if unit.is_empty() {
            return if value == 0.0 { Ok(Self(0)) } else { Err(format!("a size needs a unit, such as {number}MiB")) };
        }
        let spells = |name: &&str| {
            let short = format!("{}B", &name[..1]);
            let forms = [&name[..1], name.get(..2).unwrap_or(name), name, if name.len() > 1 { &short } else { name }];
            forms.iter().any(|form| form.eq_ignore_ascii_case(unit))
        };
        let power =
            UNITS.iter().position(spells).ok_or(format!("'{unit}' is not a unit; use B, KiB, MiB, GiB or TiB"))?;
        let bytes = (value * (1u64 << (10 * power)) as f64).round();
        // Up to here a float holds every whole number.
        if bytes > (1u64 << 53) as f64 {
            return Err("the largest size is 8PiB".to_owned());
        }
        Ok(Self(bytes as u64))
    }
}

/// Three significant digits, or four from 1000 to 1023: `512 B`, `41.3 GiB`.
impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (mut value, mut power) = (self.0 as f64, 0);
        while value >= 1023.5 && power + 1 < UNITS.len() {
            value /= 1024.0;
            power += 1;
        }
        let decimals = match value {
            _ if power == 0 => 0,
            ..9.995 => 2,
            ..99.95 => 1,
            _ => 0,
        };
        formatter.pad(&format!("{value:.decimals$} {}", UNITS[power]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_binary() {
        for text in ["8G", "8GB", "8GiB", "8gb", "8Gi", " 8 GiB ", "8192M", "8.0g", "8589934592B"] {
            assert_eq!(text.parse(), Ok(Size(8 << 30)), "{text}");
        }
        assert_eq!("0.5T".parse(), Ok(Size(1 << 39)));
    }

    #[test]
    fn a_bare_number_is_refused_with_a_suggestion() {
        assert!("8000".parse::<Size>().unwrap_err().contains("8000MiB"));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "G", "-1G", "1.2.3G", "8X", "8BB", "nanG", "1e3G", "99999999999T", "8é"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_show_three_digits() {
        let shown = [0, 512, 1536, 10 << 20, 612 << 20, (1 << 30) - 1].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["0 B", "512 B", "1.50 KiB", "10.0 MiB", "612 MiB", "1.00 GiB"]);
    }
}
