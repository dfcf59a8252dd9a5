# Lets an overlay's `images` reach the supervisor's image, which is the value of a variable.
images:
  - {kind: Deployment, path: "spec/template/spec/containers[]/env[]/value"}
