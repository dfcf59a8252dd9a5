# The differences from Argo that `cargo xtask compare` accepts. docs/compatibility.md explains the deliberate ones.
#
#   kinds:      as `compare` prints them; * stands for any text
#   workflows:  the files in which it is accepted; all of them if this is left out
#   reason:     why it is right

- kinds: [pod labels.argosy.io/* is only in Argosy, pod annotations.argosy.io/* is only in Argosy]
  reason: Pods carry their workflow's bucket, pool and attempt.
