{{- if .Values.connector.enabled }}
{{- $connector := .Values.connector }}
{{- $this := list . "connector" }}
{{- $name := include "gpuherd.name" $this }}
{{- $manage := list }}
{{- range $namespace, $defaults := $connector.manage }}
{{- $defaults = $defaults | default dict }}
{{- $manage = append $manage (print $namespace (and $defaults.team (print "=" $defaults.team) | default "") (and $defaults.class (print ":" $defaults.class) | default "")) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gpuherd.metadata" $this | nindent 2 }}
spec:
  {{- /* One that only observes holds no lease, so it runs alone. */}}
  replicas: {{ ternary 1 $connector.replicas (empty $manage) }}
  selector:
    matchLabels: {{- include "gpuherd.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpuherd.labels" $this | nindent 8 }}
      annotations: {{ merge (dict "checksum/token" (sha256sum $connector.token)) $connector.podAnnotations | toJson }}
    spec:
      {{- include "gpuherd.pod" $this | nindent 6 }}
      nodeSelector: {{ toJson $connector.nodeSelector }}
      priorityClassName: {{ quote $connector.priorityClassName }}
      serviceAccountName: {{ $name }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: connector
          image: {{ required "Set connector.image, or connector.enabled=false" $connector.image | quote }}
          args: [kubernetes, run]
          env:
            - name: GPUHERD_SERVER
              value: {{ $connector.server | default .Values.agent.server | default (include "gpuherd.urlForAgents" .) | required "Set connector.server to the server's URL" | quote }}
            {{- with $connector.caFingerprint | default .Values.agent.caFingerprint }}
            - {name: GPUHERD_CA_FINGERPRINT, value: {{ quote . }}}
            {{- end }}
            - {name: GPUHERD_TOKEN_FILE, value: /run/gpuherd/token}
            - {name: GPUHERD_CLUSTER, value: {{ required "Set agent.tags.cluster, which names the cluster" .Values.agent.tags.cluster | quote }}}
            {{- if $manage }}
            - {name: GPUHERD_MANAGE, value: {{ join "," $manage | quote }}}
            - {name: GPUHERD_RECLAIM_IDLE, value: {{ quote $connector.reclaimIdle }}}
            - {name: GPUHERD_LEASE, value: {{ $name }}}
            - {name: GPUHERD_WEBHOOK_LISTEN, value: "0.0.0.0:9443"}
            - {name: GPUHERD_WEBHOOK_TLS_DIR, value: /run/tls}
            {{- end }}
            {{- range $connector.env }}
            - {{ toJson . }}
            {{- end }}
          {{- if $manage }}
          ports: [{name: webhook, containerPort: 9443}]
          readinessProbe:
            httpGet: {path: /healthz, port: webhook, scheme: HTTPS}
            periodSeconds: 5
          {{- end }}
          resources: {{ toJson $connector.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: token, mountPath: /run/gpuherd, readOnly: true}
            {{- if $manage }}
            - {name: tls, mountPath: /run/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: token, secret: {secretName: {{ $connector.tokenSecret | default $name | quote }}}}
        {{- if $manage }}
        - {name: tls, secret: {secretName: {{ $name }}-tls}}
        {{- end }}
{{- if not $connector.tokenSecret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "gpuherd.metadata" $this | nindent 2 }}
data:
  token: {{ required "Set connector.token or connector.tokenSecret" $connector.token | b64enc }}
{{- end }}
{{- end }}
