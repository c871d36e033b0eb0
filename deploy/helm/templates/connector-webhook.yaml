{{- if and .Values.connector.enabled .Values.connector.manage }}
{{- $this := list . "connector" }}
{{- $name := include "gpuherd.name" $this }}
{{- $namespaces := keys .Values.connector.manage | sortAlpha }}
{{- range $namespaces }}
{{- if or (hasPrefix "kube-" .) (hasPrefix "openshift-" .) (eq . $.Release.Namespace) }}
{{- fail (print "Take " . " out of connector.manage: pods of the system and of this release must never wait for gpuherd") }}
{{- end }}
{{- end }}
{{- /* An upgrade keeps the certificate, which the running pods have loaded. */}}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace (print $name "-tls")).data }}
{{- if not $tls }}
{{- $host := print $name "." .Release.Namespace ".svc" }}
{{- $authority := genCA $name 3650 }}
{{- $own := genSignedCert $name nil (list $host) 3650 $authority }}
{{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}-tls
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuherd.labels" $this | nindent 4 }}
data: {{ toJson $tls }}
---
apiVersion: v1
kind: Service
metadata: {{- include "gpuherd.metadata" $this | nindent 2 }}
spec:
  selector: {{- include "gpuherd.selector" $this | nindent 4 }}
  ports: [{name: webhook, port: 443, targetPort: webhook}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}.{{ .Release.Namespace }}
  labels: {{- include "gpuherd.labels" $this | nindent 4 }}
webhooks:
  - name: gate.gpuherd.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # With no connector to answer, pods go to kube-scheduler as they would without gpuherd.
    failurePolicy: Ignore
    timeoutSeconds: 5
    # A later webhook may be the one that adds the GPUs.
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
    clientConfig:
      caBundle: {{ get $tls "ca.crt" }}
      service: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, path: /mutate, port: 443}
{{- end }}
