apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: workflow-template-missing}
spec:
  workflowTemplateRef: {name: absent}  #! error absent | not found
