//! The `admission.k8s.io/v1` wire format. Objects stay JSON, so that fields of newer releases survive.

use aliquot_model::RequestError;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review {
    api_version: String,
    kind: String,
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    pub kind: Kind,
    pub operation: Operation,
    #[serde(default)]
    pub sub_resource: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub user_info: User,
    #[serde(default)]
    pub object: Value,
    #[serde(default)]
    pub old_object: Value,
}

#[derive(Deserialize)]
pub struct Kind {
    pub kind: String,
}

#[derive(Default, Deserialize)]
pub struct User {
    #[serde(default)]
    pub username: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Debug, Default)]
pub struct Admitted {
    pub patch: json_patch::Patch,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("malformed admission review: {0}")]
    Malformed(String),
}

impl Request {
    pub fn parse(body: &[u8]) -> Result<Self, Refusal> {
        let Review { api_version, kind, mut request } =
            serde_json::from_slice(body).map_err(|error| Refusal::Malformed(error.to_string()))?;
        if api_version != API_VERSION || kind != KIND {
            return Err(Refusal::Malformed(format!("apiVersion and kind must be {API_VERSION} and {KIND}")));
        }
        // Often most of a pod, and of no use here.
        for object in [&mut request.object, &mut request.old_object] {
            if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
                metadata.remove("managedFields");
            }
        }
        Ok(request)
    }

    /// The object's name, or the stem of the name that it is yet to get.
    pub fn object_name(&self) -> &str {
        let metadata = &self.object["metadata"];
        metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or_default()
    }

    pub fn answer(&self, verdict: &Result<Admitted, Refusal>) -> Value {
        let mut response = json!({ "uid": self.uid, "allowed": verdict.is_ok() });
        match verdict {
            Ok(Admitted { patch, warnings }) => {
                if !patch.is_empty() {
                    response["patchType"] = json!("JSONPatch");
                    response["patch"] = json!(ByteString(patch.to_string().into_bytes()));
                }
                if !warnings.is_empty() {
                    response["warnings"] = json!(warnings);
                }
            }
            Err(refusal) => {
                let (code, reason) = match refusal {
                    Refusal::Request(_) => (403, "Forbidden"),
                    Refusal::Malformed(_) => (400, "BadRequest"),
                };
                response["status"] =
                    json!({ "code": code, "reason": reason, "message": refusal.to_string() });
            }
        }
        json!({ "apiVersion": API_VERSION, "kind": KIND, "response": response })
    }
}
