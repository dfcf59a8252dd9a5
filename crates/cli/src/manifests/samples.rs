//! Stands something in for tags, so that the text around them can be judged before their values are known.

/// `sample` is given what is between each tag's braces, without its padding.
pub(crate) fn with_samples<'a, T: AsRef<str>>(mut text: &'a str, mut sample: impl FnMut(&'a str) -> T) -> String {
    let mut filled = String::with_capacity(text.len());
    while let Some((before, (tag, after))) =
        text.split_once("{{").and_then(|(before, rest)| Some((before, rest.split_once("}}")?)))
    {
        filled.extend([before, sample(tag.trim()).as_ref()]);
        text = after;
    }
    filled + text
}
