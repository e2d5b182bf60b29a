//! The decisions.
//!
//! [`mutate`] prepares new GPU pods. [`validate`] sees each object after every other webhook has had its
//! turn, and also in namespaces that opted out of mutation, so each guarantee is checked there.

mod environment;
mod ephemeral;
mod guard;
mod inject;
mod mounts;
mod parking;
mod reapply;
mod resize;
mod routing;

use aliquot_model::{ContainerRequest, Policy, RequestError, ResourceNames, keys};
use k8s_openapi::api::core::v1::{Binding, Pod};
use serde::Deserialize;
use serde_json::Value;

use crate::review::{Admitted, Operation, Refusal, Request};

/// What the operator has decided.
#[derive(Clone, Debug)]
pub struct Rules {
    pub names: ResourceNames,
    pub scheduler_name: String,
    /// The users who may write grants.
    pub grant_writers: Vec<String>,
    /// The compute policies that pods may choose.
    pub compute_policies: Vec<Policy>,
    /// For GPU pods that name no RuntimeClass.
    pub runtime_class: Option<String>,
}

pub fn mutate(rules: &Rules, request: &Request) -> Result<Admitted, Refusal> {
    expect_kind(request, &["Pod"])?;
    match (request.operation, request.sub_resource.as_str()) {
        (Operation::Create, "") => {
            let pod = read(&request.object, "object")?;
            if inject::is_left_alone(&pod) {
                return Ok(Admitted::default());
            }
            Ok(inject::prepare(rules, &pod, &request.object, inject::Steps::All)?)
        }
        (Operation::Update, "") => Ok(reapply::keep_rewrites(rules, &old_and_new(request)?.0, request)),
        (Operation::Update, "ephemeralcontainers") => {
            let (old, new) = old_and_new(request)?;
            Ok(ephemeral::keep_off_cards(rules, &old, &new, &request.object)?)
        }
        _ => Ok(Admitted::default()),
    }
}

pub fn validate(rules: &Rules, request: &Request) -> Result<Admitted, Refusal> {
    expect_kind(request, &["Pod", "Binding"])?;
    if request.operation == Operation::Create && request.kind.kind == "Pod" {
        guard::new_pod(rules, &read(&request.object, "object")?, &request.object)?;
        return Ok(Admitted::default());
    }
    if rules.grant_writers.contains(&request.user_info.username) {
        return Ok(Admitted::default());
    }
    let mut warnings = Vec::new();
    match request.operation {
        Operation::Create => guard::binding(rules, &read::<Binding>(&request.object, "object")?)?,
        Operation::Update => {
            let (old, new) = old_and_new(request)?;
            guard::grants_unchanged(&old, &new)?;
            warnings = resize::check(rules, &old, &new)?;
        }
        Operation::Delete | Operation::Connect => {}
    }
    Ok(Admitted { warnings, ..Admitted::default() })
}

impl Rules {
    fn schedules(&self, pod: &Pod) -> bool {
        pod.spec.as_ref().and_then(|spec| spec.scheduler_name.as_ref()) == Some(&self.scheduler_name)
    }

    /// Whether a pod annotation is part of a request.
    fn is_request_key(&self, key: &str) -> bool {
        self.names.all().contains(&key) || keys::CHOICES.contains(&key)
    }

    /// Whole cards are not paced, so their policy is nobody's concern.
    fn check_compute_policy(&self, container: &ContainerRequest) -> Result<(), RequestError> {
        let Some(policy) = container
            .compute_policy
            .filter(|policy| !container.whole && !self.compute_policies.contains(policy))
        else {
            return Ok(());
        };
        let problem = format!(
            "the operator does not let pods choose it; remove the annotation {} or the variable {}, \
             or ask the operator about the chart's enforcement.podPolicies",
            keys::COMPUTE_POLICY,
            aliquot_limits::env::POLICY
        );
        Err(RequestError::container(&container.name, "the compute policy", &policy.to_string(), problem))
    }
}

fn expect_kind(request: &Request, kinds: &[&str]) -> Result<(), Refusal> {
    if kinds.contains(&request.kind.kind.as_str()) {
        return Ok(());
    }
    Err(Refusal::Malformed(format!("request.kind must be {}", kinds.join(" or "))))
}

fn old_and_new(request: &Request) -> Result<(Pod, Pod), Refusal> {
    Ok((read(&request.old_object, "oldObject")?, read(&request.object, "object")?))
}

fn read<'a, T: Deserialize<'a>>(object: &'a Value, field: &str) -> Result<T, Refusal> {
    if !object.is_object() {
        return Err(Refusal::Malformed(format!("request.{field} is missing or is not an object")));
    }
    T::deserialize(object).map_err(|error| Refusal::Malformed(format!("request.{field}: {error}")))
}

/// Edits an object's list, which may be absent. An untouched absent list stays absent.
fn edit_list<T>(object: &mut Value, key: &str, edit: impl FnOnce(&mut Vec<Value>) -> T) -> T {
    if let Some(Value::Array(list)) = object.get_mut(key) {
        return edit(list);
    }
    let mut list = Vec::new();
    let outcome = edit(&mut list);
    if !list.is_empty() {
        *member(object, key) = list.into();
    }
    outcome
}

/// An object's member, made if absent. Unlike indexing, it cannot panic.
fn member<'a>(object: &'a mut Value, key: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = Value::Object(Default::default());
    }
    &mut object[key]
}

fn name_of(entry: &Value) -> &str {
    entry["name"].as_str().unwrap_or_default()
}
