//! Creates and updates objects as `kubectl apply` does, so that either tool can take over from the other.

use std::fmt;
use std::rc::Rc;

use kube::api::{Patch, PatchParams, PostParams};
use kube::core::{GroupVersion, Request};
use kube::discovery::{self, Scope};
use serde_json::{Value, json};
use trainyard_engine::resource::Resource;

use super::patch::Schema;
use super::record::{content, patch_for, recorded};
use super::{Api, Error, Object};

const MANAGER: &str = "trainyard";

/// Where objects of one type are written. An unknown field is an error.
pub struct Target<'a> {
    api: &'a Api,
    objects: kube::Api<Object>,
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

    /// The `OpenAPI` document of an API version. It is null for that of a CRD which is too new to be published.
    async fn openapi(&self, api_version: &str) -> Result<Rc<Value>, Error> {
        if let Some(document) = self.schemas.borrow().get(api_version) {
            return Ok(document.clone());
        }
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let request = http::Request::get(format!("/openapi/v3/{root}/{api_version}")).body(Vec::new());
        let fetch = async { self.client.request(request.map_err(kube::Error::HttpError)?).await };
        let document = Rc::new(match self.call(fetch).await {
            Err(error) if error.code == Some(404) => Value::Null,
            result => result?,
        });
        self.schemas.borrow_mut().insert(api_version.to_owned(), Rc::clone(&document));
        Ok(document)
    }
}

impl Target<'_> {
    /// A target whose writes are dry runs.
    pub fn dry(&self) -> Self {
        Self { api: self.api, objects: self.objects.clone(), dry_run: true }
    }

    pub async fn apply(&self, manifest: &Value) -> Result<(Applied, Value), Error> {
        let live = match manifest["metadata"]["name"].as_str() {
            Some(name) => self.api.call(self.objects.get_opt(name)).await?.map(|object| object.json),
            None => None,
        };
        let Some(live) = live else { return Ok((Applied::Created, self.create(manifest).await?)) };
        let text = |field: &str| manifest[field].as_str().unwrap_or_default();
        let document = self.api.openapi(text("apiVersion")).await?;
        let updated = match Schema::of_kind(&document, text("kind")) {
            Some(schema) => self.send(&live, Patch::Strategic(patch_for(manifest, &live, schema))).await?,
            None => self.update(manifest, &live).await?,
        };
        Ok((if content(&updated) == content(&live) { Applied::Unchanged } else { Applied::Configured }, updated))
    }

    pub async fn create(&self, manifest: &Value) -> Result<Value, Error> {
        self.post(&recorded(manifest)).await
    }

    /// Creates an object that no one will apply, or adds its owners to the one that already has its name.
    pub async fn create_or_share(&self, object: &Value) -> Result<(), Error> {
        match self.post(object).await {
            Err(error) if error.code == Some(409) => {
                let owners = json!({ "metadata": { "ownerReferences": object["metadata"]["ownerReferences"] } });
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                let params = PatchParams { dry_run: self.dry_run, ..PatchParams::default() };
                self.api.call(self.objects.patch(name, &params, &Patch::Strategic(owners))).await.map(drop)
            }
            created => created.map(drop),
        }
    }

    async fn post(&self, object: &Value) -> Result<Value, Error> {
        // kube's own parameters for a create have no field validation.
        let params = PostParams { dry_run: self.dry_run, field_manager: Some(MANAGER.to_owned()) };
        let request = async {
            let body = object.to_string().into_bytes();
            let mut request =
                Request::new(self.objects.resource_url()).create(&params, body).map_err(kube::Error::BuildRequest)?;
            let strict = format!("{}&fieldValidation=Strict", request.uri());
            *request.uri_mut() = strict.parse::<http::Uri>().map_err(|error| kube::Error::HttpError(error.into()))?;
            self.api.client.request(request).await
        };
        self.api.call(request).await.map(|object: Object| object.json)
    }

    /// Applies a manifest to a custom resource that exists.
    pub async fn update(&self, manifest: &Value, live: &Value) -> Result<Value, Error> {
        self.patch(live, patch_for(manifest, live, Schema::NONE)).await
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, live: &Value, patch: Value) -> Result<Value, Error> {
        self.send(live, Patch::Merge(patch)).await
    }

    /// The patch carries the object's UID, so it fails on a later object of the same name.
    async fn send(&self, live: &Value, mut patch: Patch<Value>) -> Result<Value, Error> {
        if let Patch::Merge(body) | Patch::Strategic(body) = &mut patch {
            for identity in ["uid", "namespace"] {
                body["metadata"][identity] = live["metadata"][identity].clone();
            }
        }
        let params = PatchParams { dry_run: self.dry_run, ..PatchParams::apply(MANAGER).validation_strict() };
        let name = live["metadata"]["name"].as_str().unwrap_or_default();
        self.api.call(self.objects.patch(name, &params, &patch)).await.map(|object| object.json)
    }
}
