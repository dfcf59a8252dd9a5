apiVersion: argoproj.io/v1alpha1
kind: ClusterWorkflowTemplate
metadata: {name: chat}
spec:
  templates:
    - name: post
      inputs:
        parameters:
          - {name: text}
          - {name: channel, default: general}
      http:
        url: https://chat.example.com/hooks/{{inputs.parameters.channel}}
        method: POST
        headers: [{name: Content-Type, value: application/json}]
        body: '{"text": "{{inputs.parameters.text}}"}'
        successCondition: response.statusCode == 200
