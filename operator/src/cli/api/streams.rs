//! Commands in a pod, and connections to its ports.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess, Portforwarder};

use super::{Api, Error};

impl Api {
    pub async fn exec(
        &self,
        namespace: &str,
        pod: &str,
        command: &[String],
        params: &AttachParams,
    ) -> Result<AttachedProcess, Error> {
        self.call(kube::Api::<Pod>::namespaced(self.client.clone(), namespace).exec(pod, command, params)).await
    }

    /// Opens one connection to a port of the pod that has this name now.
    pub async fn forward(&self, namespace: &str, pod: &str, port: u16) -> Result<Portforwarder, Error> {
        self.call(kube::Api::<Pod>::namespaced(self.client.clone(), namespace).portforward(pod, &[port])).await
    }
}
