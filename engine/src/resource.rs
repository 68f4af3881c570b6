//! The types of object that jobs are and create.

/// A type of Kubernetes object.
#[derive(Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Resource {
    /// The `kind` of its objects.
    pub kind: &'static str,
    /// Its group and version, as in `apiVersion`.
    pub api_version: &'static str,
    /// Its name in a URL.
    pub plural: &'static str,
}

impl Resource {
    /// Names a type of object.
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { kind, api_version, plural }
    }

    /// Its API group, empty for the core one.
    pub fn group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The name of its CRD, if it is a custom resource.
    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group())
    }
}

macro_rules! resources {
    ($($name:ident: $api_version:literal $kind:literal $plural:literal;)*) => {$(
        #[doc = concat!("`", $kind, "` in `", $api_version, "`.")]
        pub const $name: &Resource = &Resource::new($api_version, $kind, $plural);
    )*};
}

resources! {
    POD: "v1" "Pod" "pods";
    SERVICE: "v1" "Service" "services";
    CONFIG_MAP: "v1" "ConfigMap" "configmaps";
    SECRET: "v1" "Secret" "secrets";
    SERVICE_ACCOUNT: "v1" "ServiceAccount" "serviceaccounts";
    CLAIM: "v1" "PersistentVolumeClaim" "persistentvolumeclaims";
    EVENT: "v1" "Event" "events";
    NODE: "v1" "Node" "nodes";
    ROLE: "rbac.authorization.k8s.io/v1" "Role" "roles";
    ROLE_BINDING: "rbac.authorization.k8s.io/v1" "RoleBinding" "rolebindings";
    AUTOSCALER: "autoscaling/v2" "HorizontalPodAutoscaler" "horizontalpodautoscalers";
    NETWORK_POLICY: "networking.k8s.io/v1" "NetworkPolicy" "networkpolicies";
    PRIORITY_CLASS: "scheduling.k8s.io/v1" "PriorityClass" "priorityclasses";
    CRD: "apiextensions.k8s.io/v1" "CustomResourceDefinition" "customresourcedefinitions";
    VOLCANO_POD_GROUP: "scheduling.volcano.sh/v1beta1" "PodGroup" "podgroups";
    VOLCANO_QUEUE: "scheduling.volcano.sh/v1beta1" "Queue" "queues";
    VOLCANO_COMMAND: "bus.volcano.sh/v1alpha1" "Command" "commands";
    COSCHEDULING_POD_GROUP: "scheduling.x-k8s.io/v1alpha1" "PodGroup" "podgroups";
    WORKLOAD: "kueue.x-k8s.io/v1beta2" "Workload" "workloads";
    RESOURCE_FLAVOR: "kueue.x-k8s.io/v1beta2" "ResourceFlavor" "resourceflavors";
    WORKLOAD_PRIORITY_CLASS: "kueue.x-k8s.io/v1beta2" "WorkloadPriorityClass" "workloadpriorityclasses";
}

/// The PodGroup APIs.
pub const POD_GROUPS: [&Resource; 2] = [VOLCANO_POD_GROUP, COSCHEDULING_POD_GROUP];
