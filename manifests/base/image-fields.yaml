# With this, an overlay's `images` entry for the operator also names the agent's image.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/trainyard.dev\/agent-image
