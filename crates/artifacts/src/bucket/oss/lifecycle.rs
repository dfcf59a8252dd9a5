//! An artifact's `lifecycleRule`. Its objects get a tag, and the bucket gets one rule for each tag.
//!
//! A rule for each key would pass the limit of 1,000, and would also expire the objects whose keys only begin alike.

use http::{Method, StatusCode};
use serde::Deserialize;

use crate::bucket::Bucket;
use crate::bucket::request::{BucketRequest, Refusal};
use crate::error::{Error, Result};
use crate::web;

const TAG: &str = "argosy-lifecycle";
const END: &str = "</LifecycleConfiguration>";

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LifecycleRule {
    mark_infrequent_access_after_days: u32,
    mark_deletion_after_days: u32,
}

impl LifecycleRule {
    /// The value of `x-oss-tagging`, unless the objects are kept for good.
    pub(super) fn tagging(self) -> Option<String> {
        (self.mark_deletion_after_days > 0).then(|| format!("{TAG}={}", self.tag_value()))
    }

    /// Adds the rule to those that the bucket has. OSS can only replace them all, so another pod's write may undo
    /// ours, and it is read back.
    pub(super) async fn install(self, bucket: &Bucket<'_>) -> Result<()> {
        if self.mark_infrequent_access_after_days > self.mark_deletion_after_days {
            return Err(Error::Failed(
                "markInfrequentAccessAfterDays cannot be larger than markDeletionAfterDays".into(),
            ));
        }
        if self.tagging().is_none() {
            return Ok(());
        }
        let id = format!("<ID>{TAG}-{}</ID>", self.tag_value());
        let attempt = || async {
            let present = rules_of(bucket).await?;
            if present.contains(&id) {
                return Ok(());
            }
            let unreadable = || Error::Failed(format!("the lifecycle rules of {} cannot be read", bucket.name));
            let (others, _) = present.rsplit_once(END).ok_or_else(unreadable)?;
            let call = BucketRequest::new(Method::PUT, "")
                .query("lifecycle", "")
                .header("x-oss-allow-same-action-overlap", "true");
            bucket.send(&call.xml(format!("{others}{}{END}", self.rule(&id))).await?).await?;
            let undone = || Error::Transient(format!("the lifecycle rules of {} were replaced meanwhile", bucket.name));
            if rules_of(bucket).await?.contains(&id) { Ok(()) } else { Err(undone()) }
        };
        bucket.environment.retry(attempt).await
    }

    fn tag_value(self) -> String {
        format!("{}-{}", self.mark_infrequent_access_after_days, self.mark_deletion_after_days)
    }

    fn rule(self, id: &str) -> String {
        let transition = match self.mark_infrequent_access_after_days {
            0 => String::new(),
            days => format!("<Transition><Days>{days}</Days><StorageClass>IA</StorageClass></Transition>"),
        };
        format!(
            "<Rule>{id}<Prefix></Prefix><Status>Enabled</Status><Tag><Key>{TAG}</Key><Value>{}</Value></Tag>\
             <Expiration><Days>{}</Days></Expiration>{transition}</Rule>",
            self.tag_value(),
            self.mark_deletion_after_days
        )
    }
}

/// As text, so that what we do not know of is written back unchanged.
async fn rules_of(bucket: &Bucket<'_>) -> Result<String> {
    let call = BucketRequest::new(Method::GET, "").query("lifecycle", "");
    let response = bucket.exchange(&call).await?;
    match response.status() {
        StatusCode::OK => Ok(String::from_utf8_lossy(&web::read(response).await?).into_owned()),
        status => match Refusal::read(response).await {
            refusal if refusal.code == "NoSuchLifecycle" => Ok(format!("<LifecycleConfiguration>{END}")),
            refusal => Err(bucket.refused(&call, status, &refusal)),
        },
    }
}
