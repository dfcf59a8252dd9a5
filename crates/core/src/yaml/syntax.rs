//! Makes the tree of a YAML document, by a port of libyaml.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::ops::Range;

use libyaml_safer::{Encoding, EventData, MappingStyle, Mark, Parser, ScalarStyle, SequenceStyle};

use super::Fault;
use super::dialect::Masked;
use super::tree::{Builder, Scalar, Shape, Tag, Tree};

/// The parser takes four bytes for each character that it is given at once.
const CHUNK_BYTES: usize = 4096;

/// As go-yaml, it stops at the end of the first document, and does not mind what follows.
pub(super) fn parse(text: &str, span: Range<usize>, adds_line_end: bool, max_nodes: usize) -> Result<Tree, Fault> {
    let source = &text[span.clone()];
    let masked = Masked::new(source).map_err(|problem| Fault::Invalid(span.start, problem.to_owned()))?;
    let offset = |mark: Mark| span.start + masked.source_offset(mark.index as usize);
    // The parser panics if a block scalar or an escape runs into the end of its input.
    let line_end = if source.ends_with('\n') { "" } else { "\n" };
    let mut parser = Parser::new();
    parser.set_input(BufReader::with_capacity(CHUNK_BYTES, masked.text.as_bytes().chain(line_end.as_bytes())));
    parser.set_encoding(Encoding::Utf8);

    let mut builder = Builder::new(max_nodes);
    let mut anchors = HashMap::new();
    let mut flow_depth = 0_usize;
    loop {
        let event = parser.parse().map_err(|error| {
            let at = mark_of(&error).map_or_else(|| span.start + source.find(is_forbidden).unwrap_or(0), offset);
            let words: Vec<_> = [error.problem()].into_iter().chain(error.context()).collect();
            Fault::Invalid(at, words.join(" "))
        })?;
        let place = offset(event.start_mark)..offset(event.end_mark);
        let invalid = |problem: &str| Fault::Invalid(place.start, problem.to_owned());
        let (anchor, shape) = match event.data {
            EventData::StreamStart { .. } | EventData::DocumentStart { .. } => continue,
            EventData::StreamEnd | EventData::DocumentEnd { .. } => return Ok(builder.finish()),
            EventData::Alias { anchor } => {
                builder.link(*anchors.get(&anchor).ok_or_else(|| invalid("found an unknown anchor"))?, place.start)?;
                continue;
            }
            EventData::SequenceEnd | EventData::MappingEnd => {
                flow_depth = flow_depth.saturating_sub(1);
                builder.close(place.end);
                continue;
            }
            EventData::SequenceStart { anchor, style, .. } => {
                flow_depth += usize::from(style == SequenceStyle::Flow);
                (anchor, Shape::List(Vec::new()))
            }
            EventData::MappingStart { anchor, style, .. } => {
                flow_depth += usize::from(style == MappingStyle::Flow);
                (anchor, Shape::Map(Vec::new()))
            }
            EventData::Scalar { anchor, tag, value, style, .. } => {
                let mut text = masked.scalar(value, style, flow_depth > 0).map_err(invalid)?;
                if !adds_line_end && event.end_mark.index as usize > masked.text.len() {
                    drop_added_line_end(&mut text, &source[place.start - span.start..]);
                }
                (anchor, Shape::Scalar(Scalar { text, tag: tag_of(tag.as_deref(), style) }))
            }
        };
        let node = builder.add(shape, place)?;
        anchors.extend(anchor.map(|anchor| (anchor, node)));
    }
}

/// Of a block scalar, which is `written` up to the end of a text whose last line has no end.
fn drop_added_line_end(text: &mut String, written: &str) {
    let header = written.split(['\n', '#']).next().unwrap_or_default();
    let last_line = written.rsplit('\n').next().unwrap_or_default();
    // A line of nothing but indentation is no content, and its end is kept only under `+`.
    let is_content = !last_line.trim_start_matches(' ').is_empty();
    if text.ends_with('\n') && (is_content || header.contains('+')) {
        text.pop();
    }
}

fn tag_of(tag: Option<&str>, style: ScalarStyle) -> Tag {
    match tag.map(|tag| tag.strip_prefix("tag:yaml.org,2002:")) {
        None if style == ScalarStyle::Plain => Tag::Plain,
        Some(Some("binary")) => Tag::Binary,
        Some(Some("bool")) => Tag::Bool,
        Some(Some("int")) => Tag::Int,
        Some(Some("float")) => Tag::Float,
        Some(Some("null")) => Tag::Null,
        Some(Some("merge")) => Tag::Merge,
        _ => Tag::String,
    }
}

/// A key without a colon, and a quote that is not closed, are noticed far from where they are.
fn mark_of(error: &libyaml_safer::Error) -> Option<Mark> {
    match error.problem() {
        "could not find expected ':'" | "found unexpected end of stream" => error.context_mark(),
        _ => error.problem_mark(),
    }
}

/// The parser does not say where it has found one of these.
fn is_forbidden(letter: char) -> bool {
    (letter.is_control() && !matches!(letter, '\t' | '\n' | '\r' | '\u{85}'))
        || matches!(letter, '\u{fffe}' | '\u{ffff}')
}
