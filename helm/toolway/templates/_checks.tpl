{{/* Fails with every reason why these values would not run, or not safely. */}}
{{- define "toolway.check" -}}
{{- $v := .Values -}}
{{- $faults := list -}}
{{- if not $v.image.repository -}}
  {{- $faults = append $faults "image.repository: build the Dockerfile, push it, and name it here" -}}
{{- end -}}
{{- $auth := $v.settings.auth | default dict -}}
{{- if not (or $v.adminKey.secret $auth.api_keys $auth.oidc) -}}
  {{- $faults = append $faults "adminKey.secret: name a Secret that holds an API key, or give settings.auth. With neither, the gateway serves loopback only" -}}
{{- end -}}
{{- if or $v.autoscaling.enabled (gt (int $v.replicas) 1) -}}
  {{- if not $v.postgres.secret -}}
    {{- $faults = append $faults "postgres.secret: several replicas need PostgreSQL, since SQLite serves one Pod at a time" -}}
  {{- end -}}
  {{- if not $v.redis.secret -}}
    {{- $faults = append $faults "redis.secret: several replicas need Redis, to share rate limits and caches" -}}
  {{- end -}}
{{- end -}}
{{- if gt (int $v.workers) 1 -}}
  {{- if not $v.postgres.secret -}}
    {{- $faults = append $faults "postgres.secret: several workers need PostgreSQL, since SQLite serves one process" -}}
  {{- end -}}
  {{- if and (include "toolway.counts" .) (not $v.redis.secret) -}}
    {{- $faults = append $faults "redis.secret: several workers need Redis, to share the rate limits or caches in `settings`" -}}
  {{- end -}}
{{- end -}}
{{- if and $v.autoscaling.enabled (gt (int $v.autoscaling.minReplicas) (int $v.autoscaling.maxReplicas)) -}}
  {{- $faults = append $faults "autoscaling.minReplicas: it is above maxReplicas" -}}
{{- end -}}
{{- if and (or $v.postgres.secret (not $v.persistence.enabled)) (not $v.signingKey.secret) -}}
  {{- $faults = append $faults "signingKey.secret: with no volume, each Pod would make a key of its own. Put the output of `toolway keys generate --stdout` in a Secret" -}}
{{- end -}}
{{- if and $v.ingress.enabled (not $v.ingress.host) -}}
  {{- $faults = append $faults "ingress.host: an Ingress needs a host name" -}}
{{- end -}}
{{- if and $v.ingress.enabled (not $v.metricsToken.secret) -}}
  {{- $faults = append $faults "metricsToken.secret: without a token, the Ingress would open /metrics to everyone" -}}
{{- end -}}
{{- if not (or $v.serviceAccount.create $v.serviceAccount.name) -}}
  {{- $faults = append $faults "serviceAccount.name: name an account, or let the chart create one" -}}
{{- end -}}
{{- range $key, $value := dict "store" "postgres" "redis" "redis" "signing_key" "signingKey" "metrics_token" "metricsToken" "data_dir" "persistence" -}}
  {{- if hasKey $v.settings $key -}}
    {{- $faults = append $faults (printf "settings.%s: the chart sets this, from the value `%s`" $key $value) -}}
  {{- end -}}
{{- end -}}
{{- if hasKey $v.files "toolway.yaml" -}}
  {{- $faults = append $faults "files: toolway.yaml comes from the value `settings`" -}}
{{- end -}}
{{- range include "toolway.leaves" . | fromJsonArray -}}
  {{- if eq (include "toolway.secrecy" .) "refused" -}}
    {{- $hint := ternary ". A value that is no secret can be written ${NAME:-value}" "" (contains ".mcp.env." .place) -}}
    {{- $faults = append $faults (printf "%s: a ConfigMap is no place for a secret. Write ${file:PATH} with `secretFiles`, or ${NAME} with `env` or `envFrom`%s" .place $hint) -}}
  {{- end -}}
  {{- $faults = concat $faults (include "toolway.mountFaults" (list $v .) | splitList "\n" | compact) -}}
{{- end -}}
{{- if $faults }}{{ fail (printf "\n- %s" (join "\n- " $faults)) }}{{ end -}}
{{- end -}}

{{/*
Takes a leaf of the settings. Gives "refused" for a credential that names no variable.
It gives "warned" for one in a header where chart 0.1.0 allowed it, so that such a release can still be upgraded.
*/}}
{{- define "toolway.secrecy" -}}
{{- $callers := `^settings\.(models\.[^.]+|auth\.api_keys\.\d+)\.key$` -}}
{{- $services := `\.auth\.(bearer|api_key|api_key\.value|basic\.password|schemes\..+|[^.]+\.client_secret)$` -}}
{{- $programs := `^settings\.services\.[^.]+\.(tenants\..+\.)?mcp\.env\.` -}}
{{- $webhooks := `^settings\.webhooks\.\d+\.(url|secret)$` -}}
{{- $storage := `(?i)^settings\.(files|archive)\.options\..*(key|secret|token|password|base64)$` -}}
{{- $urls := `^settings\.((network|models\.[^.]+)\.proxy$|(files|archive)\.options\.)` -}}
{{- $headers := `(?i)(^settings\.models\.[^.]+|\.auth)\.headers\..*(auth|key|secret|token|passw|credential|cookie|session|signature)` -}}
{{- if contains "${" .text -}}
{{- else if regexMatch (list $callers $services $programs $webhooks $storage | join "|") .place -}}
  refused
{{- else if and (regexMatch $urls .place) (regexMatch `://.*:.*@` .text) -}}
  refused
{{- else if regexMatch $headers .place -}}
  {{- regexMatch `^settings\.services\.[^.]+\.tenants\.` .place | ternary "refused" "warned" -}}
{{- end -}}
{{- end -}}

{{/* Takes the values and a leaf of the settings. Gives a line for each path in it that the Pod would lack, or lose. */}}
{{- define "toolway.mountFaults" -}}
{{- $v := first . -}}
{{- $leaf := last . -}}
{{- range regexFindAll `\$\{file:/secrets/[-.a-z0-9]+/` $leaf.text -1 -}}
  {{- $folder := trimPrefix "${file:" . -}}
  {{- if not (or (has (base $folder) $v.secretFiles) (include "toolway.volumeAt" (list $v $folder))) -}}
    {{- printf "%s: nothing is mounted at %s. Add %s to `secretFiles`\n" $leaf.place $folder (base $folder) -}}
  {{- end -}}
{{- end -}}
{{- if and (regexMatch `^settings\.(files|files\.url|archive\.to)$` $leaf.place) (not (regexMatch `^(s3|gs|az)://|\$\{` $leaf.text)) -}}
  {{- $folder := printf "%s/" (trimPrefix "file://" $leaf.text | clean) -}}
  {{- $volume := include "toolway.volumeAt" (list $v $folder) | default "{}" | fromJson -}}
  {{- $isOnOwnClaim := and (hasPrefix "/data/" $folder) $v.persistence.enabled (not $v.postgres.secret) -}}
  {{- $lasts := and $volume (not (or (hasKey $volume "emptyDir") (hasKey $volume "ephemeral"))) -}}
  {{- if not (or $isOnOwnClaim $lasts) -}}
    {{- printf "%s: this folder would not outlast the Pod. Name a bucket, or a path on a claim in `volumes` and `volumeMounts`. With SQLite and `persistence`, a path under /data will do\n" $leaf.place -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes the values and a folder that ends in a slash. Gives the user's volume that holds it, as JSON. */}}
{{- define "toolway.volumeAt" -}}
{{- $v := first . -}}
{{- $folder := last . -}}
{{- $nearest := dict "mountPath" "" -}}
{{- range $v.volumeMounts -}}
  {{- if and (hasPrefix (printf "%s/" (clean .mountPath)) $folder) (gt (len .mountPath) (len $nearest.mountPath)) -}}
    {{- $nearest = . -}}
  {{- end -}}
{{- end -}}
{{- range $v.volumes }}{{ if eq .name ($nearest.name | default "") }}{{ toJson . }}{{ end }}{{ end -}}
{{- end -}}
