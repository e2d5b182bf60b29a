//! Which cards a pod will accept.

use std::fmt;

use crate::CardUuid;

/// An empty `use_` list allows every card. An `avoid_` list wins over a `use_` list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CardSelection {
    pub use_models: Vec<ModelPattern>,
    pub avoid_models: Vec<ModelPattern>,
    pub use_uuids: Vec<CardUuid>,
    pub avoid_uuids: Vec<CardUuid>,
}

/// Whole words of a model's name, in any case: `a100` matches `NVIDIA A100-SXM4-80GB`, and `A10` does not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModelPattern(Box<str>);

impl CardSelection {
    pub fn allows_model(&self, model: &str) -> bool {
        let matches = |patterns: &[ModelPattern]| patterns.iter().any(|pattern| pattern.matches(model));
        (self.use_models.is_empty() || matches(&self.use_models)) && !matches(&self.avoid_models)
    }

    pub fn allows_uuid(&self, uuid: CardUuid) -> bool {
        (self.use_uuids.is_empty() || self.use_uuids.contains(&uuid)) && !self.avoid_uuids.contains(&uuid)
    }
}

impl ModelPattern {
    /// `None` if the text has no letter or digit.
    pub fn new(text: &str) -> Option<Self> {
        words(text).next().map(|_| Self(text.trim().into()))
    }

    pub fn matches(&self, model: &str) -> bool {
        // HAMi puts the vendor before every name, so its users write `NVIDIA-Tesla T4`.
        let wanted = words(&self.0).skip_while(|word| word.eq_ignore_ascii_case("nvidia"));
        let mut rest = words(model);
        loop {
            let mut here = rest.clone();
            if wanted.clone().all(|word| here.next().is_some_and(|found| found.eq_ignore_ascii_case(word))) {
                return true;
            }
            if rest.next().is_none() {
                return false;
            }
        }
    }
}

impl fmt::Display for ModelPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}
