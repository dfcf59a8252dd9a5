//! Checks the Kubernetes objects inside a workflow, such as containers and volumes, against `k8s-openapi`'s types.

use argosy_core::go_types::is_quantity;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudgetSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde::de::value::{Error, MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::Value;

use super::finding::Remark;
use super::path::Trail;
use super::rules;
use super::schema::Found;

pub(super) fn checker(kind: &str) -> Option<fn(Strict<'_>)> {
    Some(match kind {
        "Affinity" => check::<core::Affinity>,
        "ConfigMapKeySelector" => check::<core::ConfigMapKeySelector>,
        "Container" => check::<core::Container>,
        "HostAlias" => check::<core::HostAlias>,
        "LabelSelector" => check::<meta::LabelSelector>,
        "LocalObjectReference" => check::<core::LocalObjectReference>,
        "ObjectMeta" => check::<meta::ObjectMeta>,
        "PersistentVolumeClaim" => check::<core::PersistentVolumeClaim>,
        "Pod" => check::<core::Pod>,
        "PodDisruptionBudgetSpec" => check::<PodDisruptionBudgetSpec>,
        "PodDNSConfig" => check::<core::PodDNSConfig>,
        "PodResourceClaim" => check::<core::PodResourceClaim>,
        "PodSecurityContext" => check::<core::PodSecurityContext>,
        "PodSpec" => check::<core::PodSpec>,
        "ResourceRequirements" => check::<core::ResourceRequirements>,
        "SecretKeySelector" => check::<core::SecretKeySelector>,
        "Toleration" => check::<core::Toleration>,
        "Volume" => check::<core::Volume>,
        "VolumeMount" => check::<core::VolumeMount>,
        _ => return None,
    })
}

fn check<T: DeserializeOwned>(strict: Strict<'_>) {
    if let Err(error) = T::deserialize(strict) {
        strict.found.add(Remark::error(strict.at.path(), format!("{} is invalid: {error}", strict.at.path())));
    }
}

/// Feeds a value to a type. It notes each field that is unknown or of the wrong type, and goes on without it.
#[derive(Clone, Copy)]
pub(super) struct Strict<'a> {
    pub value: &'a Value,
    pub at: Trail<'a>,
    pub found: &'a Found,
    /// The fields that Argo adds to this object.
    pub other_keys: &'a [&'a str],
}

impl<'a> Strict<'a> {
    fn take<T>(self, wanted: &str, read: impl Fn(&'a Value) -> Option<T>) -> Option<T> {
        let taken = read(self.value);
        if taken.is_none() && !self.value.is_null() {
            self.found.wrong_type(&self.at, wanted, self.value);
        }
        taken
    }
}

impl<'de> Deserializer<'de> for Strict<'_> {
    type Error = Error;

    /// Only an `IntOrString` asks for this.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.take("a whole number or a string", |value| (value.is_i64() || value.is_string()).then_some(()));
        visitor.visit_str("")
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.take("true or false", Value::as_bool).unwrap_or_default())
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i32(self.take("a whole number of 32 bits", |value| value.as_i64()?.try_into().ok()).unwrap_or(0))
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i64(self.take("a whole number", Value::as_i64).unwrap_or_default())
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.take("a string", Value::as_str).unwrap_or_default())
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        match name {
            "Quantity" => {
                // Kubernetes reads a bare unit as zero, which nobody means.
                let is_amount = |text: &str| is_quantity(text.trim()) && text.contains(char::is_numeric);
                let is_valid = |value: &Value| value.is_number() || value.as_str().is_some_and(is_amount);
                self.take("a quantity such as 500m or 2Gi", |value| is_valid(value).then_some(()));
                visitor.visit_str("0")
            }
            "FieldsV1" => visitor.visit_newtype_struct(StrDeserializer::new("")),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.take("a list", Value::as_array).into_iter().flatten().enumerate();
        let items = items.map(|(index, value)| Strict { value, at: self.at.index(index), other_keys: &[], ..self });
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = self.take("a map", Value::as_object).into_iter().flatten();
        let entries =
            entries.map(|(key, value)| (key.as_str(), Strict { value, at: self.at.key(key), other_keys: &[], ..self }));
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, kind: &str, fields: &[&str], visitor: V) -> Result<V::Value, Error> {
        let known = || fields.iter().chain(self.other_keys).copied();
        for (key, value) in self.value.as_object().into_iter().flatten() {
            if known().all(|known| known != key) {
                self.found.unknown_field(&self.at, key, value, known());
            }
        }
        rules::check(kind, self.value, self.at, self.found);
        self.deserialize_map(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct enum identifier
    }
}

impl IntoDeserializer<'_, Error> for Strict<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
