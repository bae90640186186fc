//! Reads the text of UCX's settings and descriptions.

/// A key as people type it, in the form that UCX takes.
pub fn normalize(key: &str) -> String {
    let key = key.trim().to_ascii_uppercase();
    key.strip_prefix("UCX_").unwrap_or(&key).to_owned()
}

pub fn assignment(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.trim().strip_prefix("UCX_")?.split_once(['=', ':'])?;
    Some((key.trim(), value.trim()))
}

/// The keys that a `ucx.conf` sets. Like UCX, it takes any encoding that ASCII is part of.
pub fn keys_in(file: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(file);
    let lines = text.trim_start_matches('\u{feff}').lines();
    // The sections that UCX ships apply only to certain processors.
    let general = lines.take_while(|line| !line.trim_start().starts_with('['));
    general
        .filter_map(|line| Some(assignment(line)?.0.to_owned()))
        .collect()
}

/// The distinct transports in UCX's description of a context or an endpoint. On the lines that
/// start with `label`, each appears as `transport/device`.
pub fn transports_in(description: &str, label: &str) -> Vec<String> {
    let mut names = Vec::new();
    for line in description
        .lines()
        .filter(|line| line.trim_start_matches(['#', ' ']).starts_with(label))
    {
        let pair = line
            .split_whitespace()
            .find_map(|word| word.split_once('/'));
        let name = pair
            .and_then(|(name, _)| name.rsplit(':').next())
            .map(str::to_owned);
        names.extend(name.filter(|name| !names.contains(name)));
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_as_people_type_them() {
        for key in ["TLS", " tls ", "UCX_TLS", "ucx_tls\r"] {
            assert_eq!(normalize(key), "TLS");
        }
        assert_eq!(assignment(" UCX_TLS = tcp\r"), Some(("TLS", "tcp")));
        assert_eq!(assignment("# UCX_TLS=tcp"), None);
    }

    #[test]
    fn a_file_is_read_as_ucx_reads_it() {
        let file = b"\xef\xbb\xbfUCX_A=1\n# caf\xe9\nUCX_B: mlx5_0:1\n[Grace]\nUCX_C=3";
        assert_eq!(keys_in(file), ["A", "B"]);
    }
}
