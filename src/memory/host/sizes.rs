//! Reads sizes from text.

use crate::{Error, Result};

/// Reads sizes such as `1048576`, `8g` and `8 GiB`; every unit is a power of 1024.
pub fn parse_size(setting: &str, text: &str) -> Result<usize> {
    let size = parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim());
    let refuse = |cause| Error::argument(format!("{setting}={text:?} is no size: {cause}"));
    Ok(size.map_err(refuse)? as usize)
}

/// The number that follows `label` in one of the kernel's reports.
pub fn number_after(report: &str, label: &str) -> Option<usize> {
    let (_, rest) = report.split_once(label)?;
    rest.split_whitespace().next()?.parse().ok()
}
