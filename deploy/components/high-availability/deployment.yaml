apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  replicas: 2
  template:
    spec:
      affinity:
        # Preferred, so that a rollout can finish on a cluster of two nodes.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {matchLabels: {app.kubernetes.io/part-of: argosy}}
                # Only the pods of the same version of the same Deployment.
                matchLabelKeys: [pod-template-hash]
            - weight: 50
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector: {matchLabels: {app.kubernetes.io/part-of: argosy}}
                matchLabelKeys: [pod-template-hash]
