//! The forms that Kubernetes asks of names, keys and images.

use std::net::IpAddr;
use std::sync::LazyLock;

use argosy_engine::validate::is_label_value;
use regex::Regex;

pub(crate) struct Form {
    pub noun: &'static str,
    pub help: &'static str,
    test: fn(&str) -> bool,
}

impl Form {
    pub(crate) fn fits(&self, text: &str) -> bool {
        (self.test)(text)
    }
}

pub(super) const SHORT_NAME: Form = Form {
    noun: "a valid name",
    help: "use up to 63 lower-case letters, digits and `-`, with a letter or digit at each end",
    test: |text| text.len() <= 63 && is_dns_word(text),
};

pub(crate) const SUBDOMAIN: Form = Form {
    noun: "a valid name",
    help: "use lower-case letters, digits, `-` and `.`, with a letter or digit at each end",
    test: |text| text.len() <= 253 && text.split('.').all(is_dns_word),
};

pub(super) const LABEL_KEY: Form = Form {
    noun: "a valid key",
    help: "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end, after an optional \
           prefix such as `example.com/`",
    test: |text| {
        let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
        prefix.is_none_or(|prefix| SUBDOMAIN.fits(prefix)) && !name.is_empty() && is_label_value(name)
    },
};

pub(super) const LABEL_VALUE: Form = Form {
    noun: "a valid value of a label",
    help: "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end; an annotation takes any text",
    test: is_label_value,
};

pub(super) const DATA_KEY: Form = Form {
    noun: "a valid key of a ConfigMap or Secret",
    help: "use letters, digits, `-`, `_` and `.`",
    test: |text| text.len() <= 253 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)),
};

/// Clusters before 1.32 are stricter.
pub(super) const VARIABLE: Form = Form {
    noun: "a valid name of a variable",
    help: "use printable ASCII other than `=`, and put the value under `value`",
    test: |text| text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'='),
};

pub(super) const PORT_NAME: Form = Form {
    noun: "a valid name of a port",
    help: "write a number without quotes, or a name of up to 15 lower-case letters, digits and `-`",
    test: |text| text.len() <= 15 && is_dns_word(text) && !text.contains("--") && text.contains(char::is_alphabetic),
};

pub(super) const INNER_PATH: Form = Form {
    noun: "a path within the volume",
    help: "leave out the leading `/`, and any `..`",
    test: |text| !text.starts_with('/') && text.split('/').all(|part| part != ".."),
};

/// Kubernetes still takes numbers with leading zeros.
pub(super) const ADDRESS: Form = Form {
    noun: "an IP address",
    help: "write it as in 192.0.2.1",
    test: |text| {
        let is_byte = |part: &str| part.parse::<u8>().is_ok();
        text.parse::<IpAddr>().is_ok() || (text.split('.').count() == 4 && text.split('.').all(is_byte))
    },
};

pub(super) const IMAGE: Form = Form {
    noun: "a valid name of an image",
    help: "write it as in registry.example.com/team/app:1.2, with no scheme or space, and in lower case before the tag",
    test: |text| IMAGE_GRAMMAR.is_match(text),
};

/// The first part is a registry only if it has a dot, a port or a capital, and may otherwise be part of the path.
static IMAGE_GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
    let word = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?";
    let registry = format!(r"(?:{word}(?:\.{word})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?");
    let part = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
    let tag = "[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}";
    let digest = "sha256:[a-f0-9]{64}|sha384:[a-f0-9]{96}|sha512:[a-f0-9]{128}";
    Regex::new(&format!("^(?:{registry}/)?{part}(?:/{part})*(?::{tag})?(?:@(?:{digest}))?$")).expect("it is constant")
});

fn is_dns_word(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(is_allowed) && !text.starts_with('-') && !text.ends_with('-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_has_the_form_that_the_kubelet_parses() {
        let pinned = format!("ghcr.io/a/b:v1@sha256:{}", "0".repeat(64));
        for image in ["a", "alpine:3.23", "localhost:5000/a_b/c--d:RC.1", "Registry.example/a", "[::1]:80/a", &pinned] {
            assert!(IMAGE.fits(image), "{image}");
        }
        for image in ["Alpine:3.23", "a:", "a: 1", "https://a.io/b", "a:feature/x", "a:1+2", "a@sha256:abc", "a//b"] {
            assert!(!IMAGE.fits(image), "{image}");
        }
    }
}
