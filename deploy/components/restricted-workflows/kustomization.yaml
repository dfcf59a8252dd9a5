# Gives workflows' pods the defaults that the `restricted` Pod Security level asks for. Their images must work as user 8737.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: workflow-controller-configmap
      data:
        workflowDefaults: |
          spec:
            securityContext: {runAsNonRoot: true, runAsUser: 8737, seccompProfile: {type: RuntimeDefault}}
        mainContainer: |
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        executor: |
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
