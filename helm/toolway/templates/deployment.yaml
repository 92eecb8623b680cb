{{- include "toolway.check" . -}}
{{- $name := include "toolway.name" . -}}
{{- $secrets := include "toolway.secretSources" . | trim -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "toolway.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    {{- if and .Values.postgres.secret .Values.redis.secret }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- else }}
    # Without shared state, the old Pod must end before the new one starts.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "toolway.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "toolway.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        toolway.dev/restart-digest: {{ include "toolway.restartDigest" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "toolway.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ include "toolway.namespaces" . | fromJsonArray | empty | not }}
      enableServiceLinks: false
      # 5 seconds to leave the endpoints, 20 for runs under way, and time to close.
      terminationGracePeriodSeconds: 40
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if get $.Values . }}
      {{- pick $.Values . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "toolway.selector" . | nindent 14 }}
      containers:
        - name: gateway
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [toolway, serve]
          args:
            - --config=/etc/toolway/toolway.yaml
            - {{ printf "--host=%s" .Values.host | quote }}
            - --port={{ .Values.port }}
            # Not a preStop pause, which would leave clients on the connections that they keep open.
            - --shutdown-delay=5
            {{- if gt (int .Values.workers) 1 }}
            - --workers={{ .Values.workers }}
            {{- end }}
          {{- if or .Values.ingress.enabled .Values.env }}
          env:
            {{- if .Values.ingress.enabled }}
            # For X-Forwarded-Proto, so that links say https. With `auth`, no check reads a client's address.
            - {name: FORWARDED_ALLOW_IPS, value: "*"}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            # An hour, since the port opens only after a migration of the store.
            failureThreshold: 1800
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            {{- include "toolway.resources" . | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole folders: a file mounted by subPath is never updated.
          volumeMounts:
            - {name: settings, mountPath: /etc/toolway, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.signingKey.secret }}
            - {name: signing-key, mountPath: /etc/toolway-keys, readOnly: true}
            {{- end }}
            {{- if $secrets }}
            - {name: own-secrets, mountPath: /etc/toolway-secrets, readOnly: true}
            {{- end }}
            {{- range $index, $secret := .Values.secretFiles }}
            - {name: secret-files-{{ $index }}, mountPath: {{ print "/secrets/" $secret | quote }}, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ $name | quote }}}
        - name: tmp
          emptyDir: {}
        - name: data
          {{- if and .Values.persistence.enabled (not .Values.postgres.secret) }}
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- if .Values.signingKey.secret }}
        - name: signing-key
          secret:
            secretName: {{ .Values.signingKey.secret | quote }}
            defaultMode: 288  # 0440
            items:
              - {key: {{ .Values.signingKey.key | quote }}, path: signing-key.pem}
        {{- end }}
        {{- with $secrets }}
        - name: own-secrets
          projected:
            sources:
              {{- . | nindent 14 }}
        {{- end }}
        {{- range $index, $secret := .Values.secretFiles }}
        - name: secret-files-{{ $index }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
