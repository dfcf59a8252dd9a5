//! Field types that read JSON as Argo does.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut, Index};

use compact_str::CompactString;
use jiff::Timestamp;
use litemap::LiteMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// A JSON object that passes through untouched.
pub type Object = serde_json::Map<String, Value>;

/// A field's rule for being left out of the JSON.
pub(crate) trait Field {
    fn is_omitted(&self) -> bool {
        false
    }
}

impl<T> Field for Option<T> {
    fn is_omitted(&self) -> bool {
        self.is_none()
    }
}

/// A string that reads as empty when it is missing, and is then not written. A short one needs no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Text(Option<CompactString>);

impl Text {
    /// The text, unless it is empty.
    pub fn get(&self) -> Option<&str> {
        self.0.as_deref().filter(|text| !text.is_empty())
    }

    pub fn as_str(&self) -> &str {
        self
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self((!text.is_empty()).then(|| text.into()))
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self((!text.is_empty()).then(|| text.into()))
    }
}

impl PartialEq<str> for Text {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self)
    }
}

impl Field for Text {
    fn is_omitted(&self) -> bool {
        self.0.is_none()
    }
}

/// A list that reads as empty when it is missing, and is then not written.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct List<T>(Option<Vec<T>>);

impl<T> List<T> {
    /// The list for growing or shrinking. From here on it is written even when empty.
    pub fn edit(&mut self) -> &mut Vec<T> {
        self.0.get_or_insert_default()
    }

    pub fn push(&mut self, item: T) {
        self.edit().push(item);
    }

    pub fn into_vec(self) -> Vec<T> {
        self.0.unwrap_or_default()
    }

    /// Whether the list was given, if only as `[]`.
    pub fn is_present(&self) -> bool {
        self.0.is_some()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.0.as_deref_mut().unwrap_or_default()
    }
}

impl<T> From<Vec<T>> for List<T> {
    fn from(items: Vec<T>) -> Self {
        Self((!items.is_empty()).then_some(items))
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<'a, T> IntoIterator for &'a List<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = Option::<Vec<Option<T>>>::deserialize(deserializer)?;
        // Drop the spare capacity: most lists in a node hold one large item, and a `Vec` would reserve four.
        Ok(Self(items.map(|items| items.into_iter().map(Option::unwrap_or_default).collect::<Box<[T]>>().into_vec())))
    }
}

impl<T> Field for List<T> {
    fn is_omitted(&self) -> bool {
        self.0.is_none()
    }
}

/// A map that reads as empty when it is missing, and is then not written. Most have a few entries, so it is a sorted
/// list: add many entries at once, not one by one.
#[derive(Clone, Debug, PartialEq)]
pub struct Dict<V> {
    entries: LiteMap<String, V>,
    given_empty: bool,
}

impl Dict<String> {
    /// The value under `key`, for labels and annotations.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.entries.get(key).map(String::as_str)
    }
}

impl<V> Default for Dict<V> {
    fn default() -> Self {
        Self { entries: LiteMap::new(), given_empty: false }
    }
}

impl<V> From<BTreeMap<String, V>> for Dict<V> {
    fn from(entries: BTreeMap<String, V>) -> Self {
        entries.into_iter().collect()
    }
}

impl<V> Index<&str> for Dict<V> {
    type Output = V;

    fn index(&self, key: &str) -> &V {
        self.entries.get(key).expect("the map has the key")
    }
}

impl<V> IntoIterator for Dict<V> {
    type Item = (String, V);
    type IntoIter = std::vec::IntoIter<(String, V)>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_tuple_vec().into_iter()
    }
}

impl<V> FromIterator<(String, V)> for Dict<V> {
    fn from_iter<I: IntoIterator<Item = (String, V)>>(entries: I) -> Self {
        let mut sorted = LiteMap::<_, _>::from_iter(entries).into_tuple_vec();
        sorted.shrink_to_fit();
        Self { entries: LiteMap::from_sorted_store_unchecked(sorted), given_empty: false }
    }
}

impl<V> Deref for Dict<V> {
    type Target = LiteMap<String, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<V> DerefMut for Dict<V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.entries
    }
}

impl<V: Serialize> Serialize for Dict<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(&self.entries)
    }
}

impl<'de, V: Deserialize<'de> + Default> Deserialize<'de> for Dict<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DictVisitor(Self::default()))
    }
}

struct DictVisitor<V>(Dict<V>);

impl<'de, V: Deserialize<'de> + Default> de::Visitor<'de> for DictVisitor<V> {
    type Value = Dict<V>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_unit<E>(self) -> Result<Dict<V>, E> {
        Ok(self.0)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut given: A) -> Result<Dict<V>, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = given.next_entry::<String, Option<V>>()? {
            entries.push((key, value.unwrap_or_default()));
        }
        Ok(Dict { given_empty: entries.is_empty(), ..Dict::from_iter(entries) })
    }
}

impl<V> Field for Dict<V> {
    fn is_omitted(&self) -> bool {
        self.entries.is_empty() && !self.given_empty
    }
}

/// A parameter's value: a string, or a number or boolean that stands for its text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AnyString {
    text: CompactString,
    /// What the user wrote, where that was not a string.
    literal: Option<Box<Value>>,
}

impl AnyString {
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Deref for AnyString {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl From<String> for AnyString {
    fn from(text: String) -> Self {
        Self { text: text.into(), literal: None }
    }
}

impl From<&str> for AnyString {
    fn from(text: &str) -> Self {
        Self { text: text.into(), literal: None }
    }
}

impl Serialize for AnyString {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.literal {
            Some(literal) => literal.serialize(serializer),
            None => serializer.serialize_str(&self.text),
        }
    }
}

impl<'de> Deserialize<'de> for AnyString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let literal = Value::deserialize(deserializer)?;
        let text = match literal {
            Value::String(text) => return Ok(text.into()),
            Value::Bool(flag) => flag.to_string(),
            Value::Number(ref number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
            Value::Number(ref number) => number.to_string(),
            // As Argo's AnyString, which takes any other value for the empty string.
            _ => String::new(),
        };
        Ok(Self { text: text.into(), literal: Some(Box::new(literal)) })
    }
}

/// A count written as `2`, as `"2"`, or as a tag that will give one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(untagged)]
pub enum IntOrString {
    #[strum(transparent)]
    Int(i64),
    #[strum(transparent)]
    String(String),
}

impl IntOrString {
    pub fn to_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::String(text) => text.parse().ok(),
        }
    }
}

impl<'de> Deserialize<'de> for IntOrString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let unexpected = |found| de::Error::custom(format!("expected a whole number or a string, found {found}"));
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self::String(text)),
            other => other.as_i64().map(Self::Int).ok_or_else(|| unexpected(other)),
        }
    }
}

/// A moment in whole seconds. An unset one is written as `null`, because Metaflow indexes `finishedAt` on running
/// workflows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(Option<Timestamp>);

impl Time {
    pub fn get(self) -> Option<Timestamp> {
        self.0
    }
}

impl From<Timestamp> for Time {
    fn from(moment: Timestamp) -> Self {
        Self(Timestamp::from_second(moment.as_second()).ok())
    }
}

impl Field for Time {}
