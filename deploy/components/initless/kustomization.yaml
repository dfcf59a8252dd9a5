# Gives workflow pods the init-less layout. The cluster needs image volumes.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: workflow-controller-configmap
      data:
        initlessPod: |
          enabled: true
