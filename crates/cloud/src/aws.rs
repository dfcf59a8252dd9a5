//! Keys for AWS: the pod's or the node's own, a role's, and those of a session with a directory bucket.

use argosy_net::Variables;
use bytes::Bytes;
use http::Request;
use http::header::CONTENT_TYPE;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider as WebIdentity, DefaultCredentialProvider, ECSCredentialProvider,
    EnvCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider, ProfileCredentialProvider,
    SSOCredentialProvider, SharedConfig,
};
use reqsign_core::{Context, ProvideCredential, ProvideCredentialDyn};
use serde::Deserialize;

use crate::attempt::Attempt;
use crate::{AwsRequest, Cloud, Credential, Error, Fetched};

const DEFAULT_REGION: &str = "us-east-1";
const SESSION_NAME: &str = "argosy";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AwsOrder {
    /// As in AWS's SDKs.
    #[default]
    KeysFirst,
    /// The role of the pod's service account comes before keys in variables and files.
    RoleFirst,
}

#[derive(Clone, Copy, Default)]
pub struct AwsIdentity<'a> {
    pub order: AwsOrder,
    /// Whose STS is asked. The default is the environment's.
    pub region: Option<&'a str>,
    /// A role to assume with the credentials that are found.
    pub role: Option<&'a str>,
}

#[derive(Clone, Copy)]
enum Source {
    Variables,
    WebIdentity,
    Profile,
    Container,
    Node,
}

impl Cloud {
    pub async fn aws(&self, identity: AwsIdentity<'_>) -> Result<Credential, Error> {
        let region = identity.region.or_else(|| self.aws_region()).unwrap_or(DEFAULT_REGION);
        let variables = &self.aws_variables(region);
        let fetch = move |attempt: Attempt| async move { own(&attempt.context_with(variables), identity.order).await };
        let own = &self.credential(&["aws", region, &format!("{:?}", identity.order)], fetch).await?;
        let Some(role) = identity.role else { return Ok(own.clone()) };
        let url = &self.aws_endpoint("STS", "sts", region);
        let assumed =
            self.credential(&["aws role", region, role], |attempt| assume(attempt, url, region, role, own)).await;
        assumed.map_err(|error| Error { message: format!("cannot assume role {role}: {error}"), ..error })
    }

    pub fn aws_region(&self) -> Option<&str> {
        self.variable("AWS_REGION").or_else(|| self.variable("AWS_DEFAULT_REGION"))
    }

    /// The keys that S3 Express One Zone takes for the bucket at this URL.
    pub async fn s3_express(&self, url: &str, region: &str, keys: &Credential) -> Result<Credential, Error> {
        let fetch = |attempt: Attempt| async move {
            let (mut head, body) = Request::get(format!("{url}?session")).body(Bytes::new())?.into_parts();
            let request = AwsRequest { service: "s3express", region, body: Some(b"") };
            request.sign_by(request.signer().with_standard_session_token(), &mut head, keys, None).await?;
            parse::<Granted>(&attempt.send(Request::from_parts(head, body)).await?)?.credential()
        };
        self.credential(&["s3express", url, &keys.id], fetch).await
    }

    /// `id` is the service's name in `AWS_ENDPOINT_URL_<ID>`, and `host` the start of its host's.
    pub(crate) fn aws_endpoint(&self, id: &str, host: &str, region: &str) -> String {
        let given = self.variable(&format!("AWS_ENDPOINT_URL_{id}")).or_else(|| self.variable("AWS_ENDPOINT_URL"));
        if let Some(url) = given {
            return url.trim().to_owned();
        }
        // GovCloud's usual hosts of STS meet FIPS already, and there are no others.
        let is_fips = self.variable("AWS_USE_FIPS_ENDPOINT").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            && !(id == "STS" && region.starts_with("us-gov-"));
        let host = if is_fips { &format!("{}-fips", id.to_lowercase()) } else { host };
        format!("https://{host}.{region}.{}", domain(region))
    }

    /// With the defaults of AWS's current SDKs, where `reqsign` has older ones.
    fn aws_variables(&self, region: &str) -> Variables {
        let mut variables =
            self.network.variables.with("AWS_REGION", region).with("AWS_STS_REGIONAL_ENDPOINTS", "regional");
        variables =
            variables.with("AWS_ROLE_SESSION_NAME", self.variable("AWS_ROLE_SESSION_NAME").unwrap_or(SESSION_NAME));
        if self.variable("AWS_USE_FIPS_ENDPOINT").is_some() {
            variables = variables.with("AWS_ENDPOINT_URL_STS", &self.aws_endpoint("STS", "sts", region));
        }
        // A value that comes from a Secret often ends in a line break.
        variables.iter().map(|(name, value)| (name, value.trim())).collect()
    }
}

fn domain(region: &str) -> &'static str {
    let partitions = [
        ("cn-", "amazonaws.com.cn"),
        ("eusc-", "amazonaws.eu"),
        ("us-iso-", "c2s.ic.gov"),
        ("us-isob-", "sc2s.sgov.gov"),
    ];
    partitions.into_iter().find(|(start, _)| region.starts_with(start)).map_or("amazonaws.com", |(_, domain)| domain)
}

async fn own(context: &Context, order: AwsOrder) -> Fetched {
    use Source::{Container, Node, Profile, Variables, WebIdentity};
    let sources = match order {
        AwsOrder::KeysFirst => [Variables, WebIdentity, Profile, Container, Node],
        AwsOrder::RoleFirst => [WebIdentity, Container, Variables, Profile, Node],
    };
    for source in sources {
        if let Some(keys) = source.keys(context).await? {
            let id = keys.access_key_id;
            let secret = keys.secret_access_key;
            let token = keys.session_token.unwrap_or_default();
            return Ok(Some(Credential { id, secret, token, expires: keys.expires_in }));
        }
    }
    Ok(None)
}

impl Source {
    /// Returns `None` if this source is not set up.
    async fn keys(self, context: &Context) -> reqsign_core::Result<Option<reqsign_aws_v4::Credential>> {
        match self {
            Self::Variables => EnvCredentialProvider::new().provide_credential(context).await,
            Self::WebIdentity => WebIdentity::new().provide_credential(context).await,
            Self::Profile => from_profile(context).await,
            Self::Container => ECSCredentialProvider::new().provide_credential(context).await,
            Self::Node => IMDSv2CredentialProvider::new().with_imdsv1_fallback().provide_credential(context).await,
        }
    }
}

async fn from_profile(context: &Context) -> reqsign_core::Result<Option<reqsign_aws_v4::Credential>> {
    let profile = SharedConfig::new().load(context).await?;
    let has = |key| profile.get(key).is_some();
    let provider: Box<dyn ProvideCredentialDyn<Credential = _>> = if has("role_arn") {
        // Only the whole chain can follow a role to its source.
        Box::new(DefaultCredentialProvider::new())
    } else if has("aws_access_key_id") {
        Box::new(ProfileCredentialProvider::new())
    } else if has("sso_account_id") {
        Box::new(SSOCredentialProvider::new())
    } else if has("credential_process") {
        Box::new(ProcessCredentialProvider::new())
    } else {
        return Ok(None);
    };
    let incomplete = || reqsign_core::Error::config_invalid(format!("the profile {} gives no keys", profile.name()));
    provider.provide_credential_dyn(context).await?.ok_or_else(incomplete).map(Some)
}

/// `reqsign` would refuse the roles of MinIO and Ceph, whose names have no account. The keys last an hour, which every
/// role allows.
async fn assume(attempt: Attempt, url: &str, region: &str, role: &str, own: &Credential) -> Fetched {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Assumed {
        assume_role_result: Granted,
    }
    let fields = [
        ("Action", "AssumeRole"),
        ("Version", "2011-06-15"),
        ("RoleSessionName", SESSION_NAME),
        ("DurationSeconds", "3600"),
    ];
    let form =
        form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).append_pair("RoleArn", role).finish();
    let request = Request::post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.into())?;
    parse::<Assumed>(&call(&attempt, request, "sts", region, own).await?)?.assume_role_result.credential()
}

/// Signs a request to one of AWS's services, and sends it.
pub(crate) async fn call(
    attempt: &Attempt,
    request: Request<Bytes>,
    service: &str,
    region: &str,
    keys: &Credential,
) -> reqsign_core::Result<Bytes> {
    let (mut head, body) = request.into_parts();
    let request = AwsRequest { service, region, body: Some(&body) };
    request.sign_by(request.signer(), &mut head, keys, None).await?;
    attempt.send(Request::from_parts(head, body)).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Granted {
    credentials: Temporary,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Temporary {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: String,
}

impl Granted {
    fn credential(self) -> Fetched {
        let Temporary { access_key_id: id, secret_access_key: secret, session_token: token, expiration } =
            self.credentials;
        Ok(Some(Credential { id, secret, token, expires: Some(expiration.parse()?) }))
    }
}

/// The parser's message may quote the reply.
fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> reqsign_core::Result<T> {
    quick_xml::de::from_reader(body).map_err(|_| reqsign_core::Error::unexpected("the reply holds no credentials"))
}
