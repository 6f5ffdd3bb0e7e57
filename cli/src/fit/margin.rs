//! The value of `--margin`.

use std::str::FromStr;

use gpualloc_report::text::Size;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Margin {
    Bytes(u64),
    Percent(f64),
}

impl Margin {
    pub fn bytes_of(self, total_bytes: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (total_bytes as f64 * percent / 100.0).ceil() as u64,
        }
    }
}

impl FromStr for Margin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().strip_suffix('%') {
            Some(number) => {
                (number.trim().parse().ok().filter(|percent| (0.0..100.0).contains(percent)).map(Self::Percent))
                    .ok_or_else(|| "expected a share from 0% to under 100%, or a size such as 1GiB".to_owned())
            }
            None if text.trim() == "0" => Ok(Self::Bytes(0)),
            None => text.parse().map(|Size(bytes)| Self::Bytes(bytes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_margin_is_a_share_or_a_size() {
        let bytes = |text: &str| text.parse::<Margin>().ok().map(|margin| margin.bytes_of(1000 << 20));
        assert_eq!(["2%", " 2.5 % ", "0", "0%", "1GiB"].map(bytes), [20 << 20, 25 << 20, 0, 0, 1 << 30].map(Some));
        assert_eq!(["100%", "-1%", "nan%", "some", ""].map(bytes), [None; 5]);
    }
}
