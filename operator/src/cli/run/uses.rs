//! Whether a job uses an object.

use serde_json::Value;

/// Whether a spec names an object. Kubernetes puts the kind into the name of such a field, or of the one around it, as
/// in `serviceAccountName` and `configMapKeyRef.name`.
pub fn refers_to(spec: &Value, kind: &str, name: &str) -> bool {
    search(spec, "", &kind.to_lowercase(), name)
}

fn search(value: &Value, parent: &str, kind: &str, name: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| search(item, parent, kind, name)),
        Value::Object(fields) => fields.iter().any(|(field, value)| {
            let field = field.to_lowercase();
            let is_reference =
                field == kind || (field.ends_with("name") && (field.contains(kind) || parent.contains(kind)));
            (is_reference && value == name) || search(value, &field, kind, name)
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_used_only_where_a_field_of_its_kind_names_it() {
        for (spec, kind, is_used) in [
            ("volumes: [{configMap: {name: x}}]", "ConfigMap", true),
            ("projected: {sources: [{configMap: {name: x}}]}", "ConfigMap", true),
            ("envFrom: [{configMapRef: {name: x}}]", "ConfigMap", true),
            ("valueFrom: {secretKeyRef: {name: x, key: k}}", "Secret", true),
            ("secret: {secretName: x}", "Secret", true),
            ("imagePullSecrets: [{name: x}]", "Secret", true),
            ("persistentVolumeClaim: {claimName: x}", "PersistentVolumeClaim", true),
            ("serviceAccountName: x", "ServiceAccount", true),
            ("serviceAccount: x", "ServiceAccount", true),
            ("valueFrom: {secretKeyRef: {name: other, key: x}}", "Secret", false),
            ("volumes: [{name: x, secret: {secretName: x}}]", "ConfigMap", false),
            ("containers: [{name: x}]", "ConfigMap", false),
        ] {
            assert_eq!(refers_to(&serde_saphyr::from_str(spec).unwrap(), kind, "x"), is_used, "{spec}");
        }
    }
}
