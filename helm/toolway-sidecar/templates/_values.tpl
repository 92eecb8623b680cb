{{/* The values as JSON: checked, and with all that follows from them worked out. */}}
{{- define "toolway-sidecar.values" -}}
{{- if not (and .root .service) -}}
  {{- fail "give toolway-sidecar's templates (dict \"root\" $ \"service\" NAME), where NAME is your Service's" -}}
{{- end -}}
{{- $v := index .root.Values "toolway-sidecar" | required "depend on toolway-sidecar with no alias" | deepCopy -}}
{{- include "toolway-sidecar.check" $v -}}
{{- $_ := set $v "name" (printf "%s-toolway" .service) -}}
{{- if eq (toString $v.proxy.native) "auto" -}}
  {{- $_ = set $v.proxy "native" (semverCompare ">=1.29.0-0" .root.Capabilities.KubeVersion.Version) -}}
{{- end -}}
{{- $auth := or $v.gateway.adminKey.secret $v.gateway.settings.auth -}}
{{- $_ = set $v.gateway "exposed" (and $v.gateway.enabled (not (empty $auth))) -}}
{{- if $v.gateway.enabled -}}
  {{- $_ = set $v.proxy "audience" "api" -}}
  {{- $_ = set $v.proxy "issuer" ($v.gateway.settings.issuer | default "toolway") -}}
  {{- $local := ternary "[::1]" "127.0.0.1" (and $v.gateway.exposed (contains ":" $v.host)) -}}
  {{- $_ = set $v.proxy "jwksUrl" (printf "http://%s:%v/.well-known/jwks.json" $local $v.gateway.port) -}}
{{- else if not $v.proxy.audience -}}
  {{- $_ = set $v.proxy "audience" (printf "%s.%s" .service .root.Release.Namespace) -}}
{{- end -}}
{{- toJson $v -}}
{{- end -}}

{{- define "toolway-sidecar.check" -}}
{{- $faults := list -}}
{{- if and (or .proxy.enabled .gateway.enabled) (not .image.repository) -}}
  {{- $faults = append $faults "image.repository: build the Dockerfile, push it, and name it here" -}}
{{- end -}}
{{- if not .upstreamPort -}}
  {{- $faults = append $faults "upstreamPort: give the port that your container listens on" -}}
{{- end -}}
{{- if and .proxy.enabled (not .gateway.enabled) (not .proxy.jwksUrl) -}}
  {{- $faults = append $faults "proxy.jwksUrl: give the address of the gateway's /.well-known/jwks.json" -}}
{{- end -}}
{{- $ports := list (int .upstreamPort) -}}
{{- range $name, $part := pick . "proxy" "gateway" -}}
  {{- if $part.enabled -}}
    {{- if has (int $part.port) $ports -}}
      {{- $faults = append $faults (printf "%s.port: another container of the Pod listens on %v" $name $part.port) -}}
    {{- end -}}
    {{- $ports = append $ports (int $part.port) -}}
  {{- end -}}
{{- end -}}
{{- if and .networkPolicy.enabled (not (and .proxy.enabled .proxy.route)) -}}
  {{- $faults = append $faults "networkPolicy.enabled: it would cut the service off, unless proxy.enabled and proxy.route are on" -}}
{{- end -}}
{{- if $faults }}{{ fail (printf "\n- toolway-sidecar.%s" (join "\n- toolway-sidecar." $faults)) }}{{ end -}}
{{- end -}}

{{- define "toolway-sidecar.container" -}}
image: {{ printf "%s:%s" .image.repository .image.tag | quote }}
imagePullPolicy: {{ .image.pullPolicy }}
securityContext:
  {{- toYaml .securityContext | nindent 2 }}
{{- end -}}
