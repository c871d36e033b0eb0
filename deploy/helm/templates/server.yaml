{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- $this := list . "server" }}
{{- $scheme := ternary "https" "http" (empty $server.ingress.host) }}
{{- $ownCertificate := and (eq $scheme "https") $server.tlsSecret }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gpuherd.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $server.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "gpuherd.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpuherd.labels" $this | nindent 8 }}
      annotations: {{ toJson $server.podAnnotations }}
    spec:
      {{- include "gpuherd.pod" $this | nindent 6 }}
      nodeSelector: {{ toJson $server.nodeSelector }}
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gpuherd.selector" $this | nindent 14 }}
      containers:
        - name: server
          image: {{ required "Set server.image, or server.enabled=false" $server.image | quote }}
          args: [serve]
          env:
            - {name: DATABASE_URL_FILE, value: /run/database/url}
            - {name: GPUHERD_DATA_DIR, value: /var/lib/gpuherd}
            # It serves on while the Service takes it out of rotation.
            - {name: GPUHERD_DRAIN_SECONDS, value: "10"}
            {{- with include "gpuherd.publicUrl" . }}
            - {name: GPUHERD_PUBLIC_URL, value: {{ quote . }}}
            {{- end }}
            {{- if $server.ingress.host }}
            - {name: GPUHERD_BEHIND_PROXY, value: "true"}
            {{- else if $ownCertificate }}
            - {name: GPUHERD_TLS_CERT, value: /run/tls/tls.crt}
            - {name: GPUHERD_TLS_KEY, value: /run/tls/tls.key}
            {{- else }}
            - {name: GPUHERD_TLS_GENERATE, value: "true"}
            - {name: GPUHERD_TLS_NAMES, value: {{ include "gpuherd.serviceHost" . | quote }}}
            {{- end }}
            {{- range $server.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: web, containerPort: 8443}
          # It answers only once it has migrated the database.
          startupProbe:
            httpGet: {path: /healthz, port: web, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            failureThreshold: 900
          # A restart does not help while PostgreSQL is away, so only readiness looks at that.
          livenessProbe:
            httpGet: {path: /healthz, port: web, scheme: {{ upper $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: web, scheme: {{ upper $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $server.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpuherd}
            - {name: database, mountPath: /run/database, readOnly: true}
            {{- if $ownCertificate }}
            - {name: tls, mountPath: /run/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        - name: database
          secret:
            secretName: {{ required "Set server.database.secret to a Secret with PostgreSQL's URL" $server.database.secret | quote }}
            items: [{key: {{ quote $server.database.key }}, path: url}]
        {{- if $ownCertificate }}
        - {name: tls, secret: {secretName: {{ quote $server.tlsSecret }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "gpuherd.metadata" $this | nindent 2 }}
  annotations: {{ toJson $server.service.annotations }}
spec:
  type: {{ $server.service.type }}
  selector: {{- include "gpuherd.selector" $this | nindent 4 }}
  ports:
    - {name: {{ $scheme }}, port: {{ ternary 443 80 (eq $scheme "https") }}, targetPort: web}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "gpuherd.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "gpuherd.selector" $this | nindent 6 }}
{{- if $server.ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "gpuherd.metadata" $this | nindent 2 }}
  annotations: {{ toJson $server.ingress.annotations }}
spec:
  {{- with $server.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $server.ingress.host }}]
      {{- with $server.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $server.ingress.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "gpuherd.name" $this }}, port: {name: http}}
{{- end }}
{{- end }}
