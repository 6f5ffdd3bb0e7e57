//! A name from a set that a later gpualloc may add to. One that this version does not know is kept as text.

use std::fmt;

use gpualloc_model::Named;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Known names sort first, in the order in which they are declared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Open<T> {
    Known(T),
    Unknown(String),
}

impl<T: Named> Open<T> {
    pub fn name(&self) -> &str {
        match self {
            Self::Known(known) => known.name(),
            Self::Unknown(name) => name,
        }
    }

    pub fn known(&self) -> Option<T> {
        if let Self::Known(known) = self { Some(*known) } else { None }
    }
}

impl<T> From<T> for Open<T> {
    fn from(known: T) -> Self {
        Self::Known(known)
    }
}

impl<T: Named> PartialEq<T> for Open<T> {
    fn eq(&self, other: &T) -> bool {
        self.known() == Some(*other)
    }
}

impl<T: Named> fmt::Display for Open<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl<T: Named> Serialize for Open<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de, T: Named> Deserialize<'de> for Open<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Ok(T::named(&name).map_or(Self::Unknown(name), Self::Known))
    }
}

impl<T> schemars::JsonSchema for Open<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use gpualloc_model::Cause;

    use super::*;

    #[test]
    fn a_name_from_a_later_version_is_saved_again_as_it_was() {
        let json = r#"["size","sunspots"]"#;
        let causes: Vec<Open<Cause>> = serde_json::from_str(json).unwrap();
        assert_eq!(causes, [Open::Known(Cause::Size), Open::Unknown("sunspots".into())]);
        assert_eq!(serde_json::to_string(&causes).unwrap(), json);
    }
}
