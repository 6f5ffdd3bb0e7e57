//! `[LAYER=]SIZE`.

use std::fmt;

use crate::format::Layer;
use crate::text::Size;

#[derive(Clone, Debug)]
pub struct Limit {
    pub layer: Option<Layer>,
    pub size: Size,
    /// Messages quote it.
    typed: String,
}

impl Limit {
    pub fn on_peak(text: &str) -> Result<Self, String> {
        Self::parse(text, &[Layer::GRAPH, Layer::NVML])
    }

    pub fn on_leak(text: &str) -> Result<Self, String> {
        Self::parse(text, &[])
    }

    /// `others` are allowed besides the layers whose blocks a program frees.
    fn parse(text: &str, others: &[Layer]) -> Result<Self, String> {
        let freed = [Layer::DRIVER].into_iter().chain(Layer::frameworks()).chain([Layer::MANAGED, Layer::PINNED]);
        let layers: Vec<String> = freed.chain(others.iter().cloned()).map(|layer| layer.to_string()).collect();
        let (name, size) = text.split_once('=').map_or((None, text), |(name, size)| (Some(name.trim()), size));
        let known = |name: &str| {
            let layer = Layer::named(name.to_lowercase());
            // Only the run tells which pools a program names, but a slip should not wait for that.
            let is_slip = |known: Layer| {
                strsim::osa_distance(known.name(), layer.name()) <= 1 || known.owner().eq_ignore_ascii_case(name)
            };
            if layers.iter().any(|known| known == layer.name()) || (layer.is_programs() && !Layer::all().any(is_slip)) {
                return Ok(layer);
            }
            let layers = layers.join(", ");
            Err(format!(
                "'{name}' is not a layer that it can check; use one of {layers}, or a pool that the program names"
            ))
        };
        Ok(Self { layer: name.map(known).transpose()?, size: size.parse()?, typed: text.to_owned() })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.typed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layer_is_optional_and_in_any_case() {
        let parsed = |text| Limit::on_peak(text).map(|limit| (limit.layer, limit.size.0));
        assert_eq!(parsed("2GiB"), Ok((None, 2 << 30)));
        assert_eq!(parsed("Torch = 512 mb"), Ok((Some(Layer::TORCH), 512 << 20)));
    }

    #[test]
    fn a_wrong_layer_is_refused_with_the_right_ones() {
        assert!(Limit::on_peak("troch=1G").unwrap_err().contains("driver, torch"));
        assert!(Limit::on_peak("PyTorch=1G").is_err() && Limit::on_peak("CuPy=1G").is_ok());
        assert!(Limit::on_peak("=1G").is_err() && Limit::on_peak("torch").is_err());
        assert!(Limit::on_peak("nvml=1G").is_ok() && Limit::on_leak("nvml=1G").is_err());
    }
}
