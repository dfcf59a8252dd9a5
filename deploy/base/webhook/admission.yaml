apiVersion: v1
kind: Service
metadata:
  name: argosy-webhook
spec:
  selector:
    argosy.io/serves-webhook: "true"
  ports:
    - name: https
      port: 443
      targetPort: 9443
---
# The webhook fills this in. It is made here so that the webhook needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: argosy-webhook
---
# The webhook sets each caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: argosy-webhook
webhooks:
  - name: stamp.argosy.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: argosy-webhook, path: /stamp}
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 2
    rules:
      - apiGroups: [argoproj.io]
        apiVersions: [v1alpha1]
        resources: [workflows, cronworkflows]
        operations: [CREATE]
    matchConditions:
      - name: not-from-the-cron-controller
        expression: >-
          !has(object.metadata.labels) ||
          !['workflows.argoproj.io/cron-workflow', 'argosy.io/bucket', 'argosy.io/pool'].all(key, key in object.metadata.labels)
---
# Apart from stamping, so that it sees each object as every mutating webhook has left it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: argosy-webhook
webhooks:
  - name: validate.argosy.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: argosy-webhook, path: /validate}
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
    rules:
      # No update of a Workflow is sent: controllers write its status, and clients stop or retry it through its spec.
      - apiGroups: [argoproj.io]
        apiVersions: [v1alpha1]
        resources: [workflows]
        operations: [CREATE]
      - apiGroups: [argoproj.io]
        apiVersions: [v1alpha1]
        resources: [workflowtemplates, clusterworkflowtemplates, cronworkflows]
        operations: [CREATE, UPDATE]
    matchConditions:
      - name: changes-what-is-validated
        expression: >-
          request.operation == 'CREATE' || object.spec != oldObject.spec ||
          object.metadata.?annotations[?'argosy.io/catch-up'] != oldObject.metadata.?annotations[?'argosy.io/catch-up']
      # It has validated its own, and names them itself. `argo submit --from` and `resubmit` use generateName.
      - name: not-from-the-cron-controller
        expression: >-
          has(object.metadata.generateName) || !has(object.metadata.labels) ||
          !('workflows.argoproj.io/cron-workflow' in object.metadata.labels)
