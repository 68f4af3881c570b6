//! Writes, made as `kubectl apply` makes them, so that either can take over from the other.

use std::fmt;

use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::core::{GroupVersion, Request};
use kube::discovery::{self, Scope};
use serde_json::{Value, json};
use trainyard_engine::resource::Resource;

use super::{Api, Error, to_json};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MANAGER: &str = "trainyard";

/// Where objects of one type are written. An unknown field is an error.
pub struct Target<'a> {
    api: &'a Api,
    objects: kube::Api<DynamicObject>,
    dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Applied {
    Created,
    Configured,
    Unchanged,
}

impl fmt::Display for Applied {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Api {
    pub fn target(&self, resource: &Resource, namespace: &str) -> Target<'_> {
        Target { api: self, objects: self.objects(resource, Some(namespace)), dry_run: false }
    }

    /// Asks the server about a type that is known only from a manifest.
    pub async fn discover(&self, api_version: &str, kind: &str, namespace: &str) -> Result<Target<'_>, Error> {
        let unknown = || Error {
            code: Some(404),
            message: format!("the cluster has no {kind} in {api_version}: check both, or install its CRD"),
        };
        let version: GroupVersion = api_version.parse().map_err(|_| unknown())?;
        let group = self.call(discovery::pinned_group(&self.client, &version)).await;
        let group = group.map_err(|error| if error.code == Some(404) { unknown() } else { error })?;
        let (resource, traits) = group.recommended_kind(kind).ok_or_else(unknown)?;
        let objects = self.objects_of(&resource, (traits.scope == Scope::Namespaced).then_some(namespace));
        Ok(Target { api: self, objects, dry_run: false })
    }
}

impl Target<'_> {
    /// The same, but the server only says what it would do.
    pub fn dry(&self) -> Self {
        Self { api: self.api, objects: self.objects.clone(), dry_run: true }
    }

    pub async fn apply(&self, manifest: &Value) -> Result<(Applied, Value), Error> {
        let live = match manifest["metadata"]["name"].as_str() {
            Some(name) => self.api.call(self.objects.get_opt(name)).await?.map(to_json),
            None => None,
        };
        let Some(live) = live else { return Ok((Applied::Created, self.create(manifest).await?)) };
        let updated = self.update(manifest, &live).await?;
        Ok((if content(&updated) == content(&live) { Applied::Unchanged } else { Applied::Configured }, updated))
    }

    pub async fn create(&self, manifest: &Value) -> Result<Value, Error> {
        // kube's own parameters for a create have no field validation.
        let params = PostParams { dry_run: self.dry_run, field_manager: Some(MANAGER.to_owned()) };
        let request = async {
            let body = recorded(manifest).to_string().into_bytes();
            let mut request =
                Request::new(self.objects.resource_url()).create(&params, body).map_err(kube::Error::BuildRequest)?;
            let strict = format!("{}&fieldValidation=Strict", request.uri());
            *request.uri_mut() = strict.parse::<http::Uri>().map_err(|error| kube::Error::HttpError(error.into()))?;
            self.api.client.request(request).await
        };
        self.api.call(request).await.map(to_json)
    }

    /// Sets what the manifest has, removes what it had the last time and has no more, and leaves what others set.
    pub async fn update(&self, manifest: &Value, live: &Value) -> Result<Value, Error> {
        let last = live["metadata"]["annotations"][LAST_APPLIED].as_str().and_then(|it| serde_json::from_str(it).ok());
        let mut patch = recorded(manifest);
        unset_dropped(&mut patch, &last.unwrap_or_default());
        self.patch(live, patch).await
    }

    /// Applies a merge patch to this very object, and not to a later one of its name.
    pub async fn patch(&self, live: &Value, mut patch: Value) -> Result<Value, Error> {
        for identity in ["uid", "namespace"] {
            patch["metadata"][identity] = live["metadata"][identity].clone();
        }
        let params = PatchParams { dry_run: self.dry_run, ..PatchParams::apply(MANAGER).validation_strict() };
        let name = live["metadata"]["name"].as_str().unwrap_or_default();
        self.api.call(self.objects.patch(name, &params, &Patch::Merge(patch))).await.map(to_json)
    }
}

/// An object without what only the server and `apply` set, which an exported manifest has too.
fn content(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return object };
    for field in ["creationTimestamp", "generation", "managedFields", "resourceVersion", "uid"] {
        metadata.remove(field);
    }
    match metadata.entry("annotations").or_insert(Value::Null) {
        Value::Object(annotations) => drop(annotations.remove(LAST_APPLIED)),
        none @ Value::Null => *none = json!({}),
        _ => {}
    }
    object
}

/// A manifest with kubectl's record of it.
fn recorded(manifest: &Value) -> Value {
    let mut object = content(manifest);
    let record = format!("{object}\n");
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.insert(LAST_APPLIED.to_owned(), record.into());
    }
    object
}

fn unset_dropped(patch: &mut Value, last: &Value) {
    let (Some(patch), Some(last)) = (patch.as_object_mut(), last.as_object()) else { return };
    for (key, before) in last {
        unset_dropped(patch.entry(key).or_insert(Value::Null), before);
    }
}
