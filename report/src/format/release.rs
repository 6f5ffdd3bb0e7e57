//! Which release of a framework a process ran.

use std::fmt;

use super::{Layer, Usage};

/// The part of a version with which behaviour changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    pub major: u32,
    pub minor: u32,
}

impl Release {
    /// From a version such as `2.16.0+cu132`.
    pub fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.split('.').map_while(|number| number.parse().ok());
        Some(Self { major: numbers.next()?, minor: numbers.next()? })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

impl Usage {
    pub fn version_of(&self, framework: &Layer) -> Option<&str> {
        let own = self.libraries.iter().filter(|library| Layer::pooled_by(&library.name).as_ref() == Some(framework));
        own.filter_map(|library| library.version.as_deref()).next()
    }

    pub fn release_of(&self, framework: &Layer) -> Option<Release> {
        Release::parse(self.version_of(framework)?)
    }
}
