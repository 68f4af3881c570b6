//! The optional init container in which PyTorch workers wait for their master's name. Only an old PyTorch needs it.

use serde_json::{Map, Value, json};

use crate::kinds::{Settings, yaml};

/// What a template gets as its image if no flag names one.
const DEFAULT_IMAGE: &str = "alpine:3.10";
const WAIT: &str = r#"for try in $(seq "$2"); do nslookup "$1" && exit; echo "waiting for $1"; sleep 2; done; exit 1"#;

/// The init containers that the operator's flags ask for, or what is wrong with the template.
pub fn containers(settings: &Settings, master: &str) -> Result<Vec<Value>, String> {
    let (image, tries) = (settings.pytorch_init_image.as_deref(), settings.pytorch_init_max_tries.to_string());
    if let Some(template) = &settings.pytorch_init_template {
        let values =
            [(".MasterAddr", master), (".InitContainerImage", image.unwrap_or(DEFAULT_IMAGE)), (".MaxTries", &tries)];
        return from_template(template, &values)
            .map_err(|fault| format!("the operator's --pytorch-init-container-template-file {fault}"));
    }
    let container = |image| {
        json!({
            "name": "init-pytorch",
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", WAIT, "init-pytorch", master, tries],
            "resources": {
                "requests": { "cpu": "50m", "memory": "10Mi" },
                "limits": { "cpu": "100m", "memory": "20Mi" },
            },
        })
    };
    Ok(image.map(container).into_iter().collect())
}

/// Fills in a YAML list of containers. Of Go's template syntax it knows only `{{ .Name }}`.
fn from_template(template: &str, values: &[(&str, &str)]) -> Result<Vec<Value>, String> {
    let mut pieces = template.split("{{");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (action, rest) = piece.split_once("}}").ok_or("has a {{ without its }}: close it")?;
        let Some((_, value)) = values.iter().find(|(name, _)| *name == action.trim()) else {
            let names: Vec<_> = values.iter().map(|(name, _)| *name).collect();
            return Err(format!("asks for {:?}: use one of {}", action.trim(), names.join(", ")));
        };
        filled.extend([*value, rest]);
    }
    let containers: Vec<Map<String, Value>> = yaml::parse(&filled).map_err(|error| {
        format!("must be a YAML list of containers: {}", error.to_string().lines().next().unwrap_or_default())
    })?;
    Ok(containers.into_iter().map(Value::Object).collect())
}
